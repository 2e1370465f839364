"""Reads Parquet. Values that do not fit as they are pass through their exact text, and so meet every format's rules."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from postline.adapters.arrivals import REFUSALS, Decoded
from postline.adapters.formats.blocks import Chunk
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.csv_header import renamed
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.typed_columns import as_json, as_text, flattened, of_type, originals_of
from postline.views.events import Op, record_schema
from postline.views.plan.program import Element
from postline.views.plan.types import Column, Kind

_CHUNK_ROWS_MAX = 1 << 14
_CHUNK_BYTES = 8 << 20
_NO_REFUSALS = REFUSALS.empty_table()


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
        names += [name for name in flattened(table.schema_arrow.empty_table()).column_names if name.lower() in nested]
    headings = Headings(element, renamed(names, columns))
    notes += headings.notes
    wanted = {slot: names[place] for slot, place in headings.places.items()}
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    chunk_rows = min(_CHUNK_ROWS_MAX, _CHUNK_BYTES * metadata.num_rows // max(size, 1) + 1)
    lists = {wanted[n]: each for n, each in enumerate(element.columns) if n in wanted and each.type.kind is Kind.LIST}
    done = 0
    for batch in table.iter_batches(chunk_rows, columns=list(wanted.values()), use_threads=False):
        batch = flattened(pa.table(batch)).combine_chunks().to_batches()[0] if nested else batch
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
        values = of_type(column.type, cells[slot]) if slot in cells else pa.nulls(rows, column.type.arrow)
        if values is None:
            return None
        arrays.append(values)
    ops = pa.repeat(pa.scalar(int(Op.UPSERT), schema.types[-1]), rows)
    return Decoded(pa.record_batch([*arrays, ops], schema=schema), _NO_REFUSALS, len(headings.ignored) * rows)


def _texts(batch: pa.RecordBatch, names: Sequence[str], lists: Mapping[str, Column]) -> dict[str, pa.Array]:
    return {name: as_json(lists[name], batch[name]) if name in lists else as_text(name, batch[name]) for name in names}


def _originals_of(batch: pa.RecordBatch, names: Sequence[str], lists: Mapping[str, Column], rows: pa.Array) -> pa.Array:
    return originals_of(_texts(batch.take(rows), names, lists))
