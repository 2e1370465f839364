"""Reads Parquet. Values pass through their exact text, so they meet the same rules as in any other format."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from postline.adapters.formats.blocks import Chunk, FileError
from postline.adapters.formats.cells import Headings, slot_of
from postline.adapters.formats.csv_header import renamed
from postline.adapters.formats.encode import json_rows
from postline.adapters.formats.json_records import converter_of
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT, Column, Kind

_CHUNK_ROWS_MAX = 1 << 14
_CHUNK_BYTES = 8 << 20


def read_parquet(element: Element, file: BinaryIO, notes: list[str], columns: Mapping[str, str]) -> Iterator[Chunk]:
    """`columns` gives a column the field that holds it, with dots between nested names."""
    # In nanoseconds, the old 96-bit timestamps would wrap around outside the years 1677 to 2262.
    table = pyarrow.parquet.ParquetFile(
        file, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    names, metadata = table.schema_arrow.names, table.metadata
    nested = {field.lower() for field in columns.values()} - {name.lower() for name in names}
    if nested:
        names += [name for name in _flat(table.schema_arrow.empty_table()).column_names if name.lower() in nested]
    headings, converter = Headings(element, renamed(names, columns)), converter_of(element)
    notes += headings.notes
    wanted = {slot: names[place] for slot, place in headings.places.items()}
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    chunk_rows = min(_CHUNK_ROWS_MAX, _CHUNK_BYTES * metadata.num_rows // max(size, 1) + 1)
    lists = {wanted[n]: each for n, each in enumerate(element.columns) if n in wanted and each.type.kind is Kind.LIST}
    done = 0
    for batch in table.iter_batches(chunk_rows, columns=list(wanted.values()), use_threads=False):
        batch = _flat(pa.table(batch)).combine_chunks().to_batches()[0] if nested else batch
        texts = {
            name: _as_json(lists[name], batch[name]) if name in lists else _as_text(name, batch[name])
            for name in wanted.values()
        }
        decoded = converter.convert(headings.fields({slot: texts[name] for slot, name in wanted.items()}, {}))
        rows = pa.arange(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        yield Chunk(decoded, partial(_originals, texts), rows)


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


def _originals(texts: Mapping[str, pa.Array], rows: pa.Array) -> pa.Array:
    records = pa.table(texts).take(rows).to_pylist()
    return pa.array([json.dumps(record, ensure_ascii=False).encode() for record in records], pa.binary())
