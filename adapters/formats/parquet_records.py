"""Reads Parquet. Values that do not fit as they are pass through their exact text, and so meet every format's rules."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from postline.adapters.arrivals import REFUSALS, Decoded
from postline.adapters.formats.blocks import Chunk, FileError
from postline.adapters.formats.cells import Headings, slot_of
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.csv_header import renamed
from postline.adapters.formats.encode import json_rows
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.views.events import Op, record_schema
from postline.views.plan.program import Element
from postline.views.plan.types import DAY_MAX, DAY_MIN, MICROS_PER_DAY, TEXT, Column, Kind, Type

_CHUNK_ROWS_MAX = 1 << 14
_CHUNK_BYTES = 8 << 20
_NO_REFUSALS = REFUSALS.empty_table()
_KINDS = {
    Kind.INTEGER: pa.types.is_integer,
    Kind.DECIMAL: pa.types.is_decimal,
    Kind.DOUBLE: pa.types.is_float64,
    Kind.BOOLEAN: pa.types.is_boolean,
    Kind.TEXT: lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind),
    Kind.DATE: pa.types.is_date32,
    Kind.TIMESTAMP: pa.types.is_timestamp,
}


def read_parquet(
    element: Element, converter: Converter, file: BinaryIO, notes: list[str], columns: Mapping[str, str]
) -> Iterator[Chunk]:
    """`columns` gives a column the field that holds it, with dots between nested names."""
    # In nanoseconds, the old 96-bit timestamps would wrap around outside the years 1677 to 2262.
    table = pyarrow.parquet.ParquetFile(
        file, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    names, metadata = table.schema_arrow.names, table.metadata
    nested = {field.lower() for field in columns.values()} - {name.lower() for name in names}
    if nested:
        names += [name for name in _flat(table.schema_arrow.empty_table()).column_names if name.lower() in nested]
    headings = Headings(element, renamed(names, columns))
    notes += headings.notes
    wanted = {slot: names[place] for slot, place in headings.places.items()}
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    chunk_rows = min(_CHUNK_ROWS_MAX, _CHUNK_BYTES * metadata.num_rows // max(size, 1) + 1)
    lists = {wanted[n]: each for n, each in enumerate(element.columns) if n in wanted and each.type.kind is Kind.LIST}
    done = 0
    for batch in table.iter_batches(chunk_rows, columns=list(wanted.values()), use_threads=False):
        batch = _flat(pa.table(batch)).combine_chunks().to_batches()[0] if nested else batch
        decoded = _decode_typed(element, headings, {slot: batch[name] for slot, name in wanted.items()})
        if decoded is None:
            texts = _texts(batch, list(wanted.values()), lists)
            decoded = converter.convert(headings.fields({slot: texts[name] for slot, name in wanted.items()}, {}))
        rows = pa.arange(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        yield Chunk(decoded, partial(_originals_of, batch, list(wanted.values()), lists), rows)


def _decode_typed(element: Element, headings: Headings, cells: Mapping[int, pa.Array]) -> Decoded | None:
    """A stream's records, if every value is of its column's kind and fits it."""
    if element.is_window or len(element.columns) in cells:  # `_op` and `_given` are the conversion's to work out.
        return None
    if sum(values.get_total_buffer_size() for values in cells.values()) > RECORD_BYTES_MAX:
        return None
    rows, schema, arrays = len(next(iter(cells.values()))), record_schema(element), []
    for slot, column in enumerate(element.columns):
        values = _fitted(column.type, cells[slot]) if slot in cells else pa.nulls(rows, column.type.arrow)
        if values is None:
            return None
        arrays.append(values)
    ops = pa.repeat(pa.scalar(int(Op.UPSERT), schema.types[-1]), rows)
    return Decoded(pa.record_batch([*arrays, ops], schema=schema), _NO_REFUSALS, len(headings.ignored) * rows)


def _fitted(declared: Type, values: pa.Array, *, is_validated: bool = False) -> pa.Array | None:
    is_of_kind = _KINDS.get(declared.kind)
    if not is_of_kind or not is_of_kind(values.type):
        return None
    try:
        if declared.kind is Kind.TIMESTAMP and values.type.unit == "us":
            values = values.view(declared.arrow)  # The number is in UTC, whatever the zone.
        elif values.type != declared.arrow:
            values = values.cast(declared.arrow)  # It refuses to round or overflow.
        if not is_validated or declared.kind is Kind.DECIMAL:
            values.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if declared.kind in (Kind.DATE, Kind.TIMESTAMP) and values.null_count < len(values):
        unit, number = (1, pa.int32()) if declared.kind is Kind.DATE else (MICROS_PER_DAY, pa.int64())
        ends = pc.min_max(values.view(number))
        if not DAY_MIN <= ends["min"].as_py() // unit <= ends["max"].as_py() // unit <= DAY_MAX:
            return None
    return None if declared.kind is Kind.DOUBLE and pc.is_finite(values).false_count else values


def _texts(batch: pa.RecordBatch, names: Sequence[str], lists: Mapping[str, Column]) -> dict[str, pa.Array]:
    return {
        name: _as_json(lists[name], batch[name]) if name in lists else _as_text(name, batch[name]) for name in names
    }


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _as_text(name: str, values: pa.Array) -> pa.Array:
    try:
        if pa.types.is_timestamp(values.type):
            values = values.view(pa.timestamp(values.type.unit))  # The number is in UTC, whatever the zone.
        if isinstance(values, pa.UuidArray):
            values = pa.array([each and str(each) for each in values.to_pylist()], pa.string())
        texts = values.cast(pa.large_string())
        texts.validate(full=True)
    except pa.ArrowNotImplementedError:
        raise FileError(f"the column {name} holds {values.type}, which no declared type takes. Flatten it.") from None
    except pa.ArrowInvalid:
        raise FileError(f"the column {name} holds bytes that are not UTF-8 text. Write it as a string.") from None
    return texts


def _as_json(column: Column, lists: pa.Array) -> pa.Array:
    """Lists of structs as JSON text, with the fields that are declared. A column of text is taken to be that."""
    if not pa.types.is_nested(lists.type):
        return _as_text(column.name, lists)
    names, item = [field.name for field in column.type.fields], getattr(lists.type, "value_type", None)
    if not isinstance(item, pa.StructType) or all(slot_of(name, names) is None for name in item.names):
        raise FileError(f"the column {column.name} holds {lists.type}, but is declared {column.type}.")
    texts: dict[str, pa.Array] = {}
    for name, values in zip(item.names, lists.flatten().flatten(), strict=True):
        if (slot := slot_of(name, names)) is not None:
            if names[slot] in texts:
                raise FileError(f"two fields of {column.name} are named {names[slot]}: remove or rename one.")
            texts[names[slot]] = _as_text(f"{column.name}.{name}", values).cast(pa.string())
    objects = json_rows([Column(name, TEXT) for name in texts], pa.record_batch(texts)).combine_chunks()
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    items = pa.ListArray.from_arrays(offsets, objects.view(pa.string()), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(items, ","), "]", "")


def _originals_of(batch: pa.RecordBatch, names: Sequence[str], lists: Mapping[str, Column], rows: pa.Array) -> pa.Array:
    return _originals(_texts(batch.take(rows), names, lists))


def _originals(texts: Mapping[str, pa.Array]) -> pa.Array:
    """Each row as a JSON object of strings."""
    rows = pa.record_batch({name: values.cast(pa.string()) for name, values in texts.items()})
    return json_rows([Column(name, TEXT) for name in texts], rows).combine_chunks()
