"""Reads Parquet. Values pass through their exact text, so they meet the same rules as in any other format."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from postline.adapters.formats.blocks import Chunk, FileError
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.convert import Converter
from postline.views.plan.program import Element

_CHUNK_ROWS_MAX = 1 << 14
_CHUNK_BYTES = 8 << 20


def read_parquet(element: Element, file: BinaryIO, notes: list[str]) -> Iterator[tuple[Chunk, float]]:
    """Each chunk, and the share of the file that has been read with it."""
    # In nanoseconds, the old 96-bit timestamps would wrap around outside the years 1677 to 2262.
    table = pyarrow.parquet.ParquetFile(
        file, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    names, metadata = table.schema_arrow.names, table.metadata
    headings, converter = Headings(element, names), Converter(element)
    notes += headings.notes
    wanted = {slot: names[place] for slot, place in headings.places.items()}
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    chunk_rows = min(_CHUNK_ROWS_MAX, _CHUNK_BYTES * metadata.num_rows // max(size, 1) + 1)
    done = 0
    for batch in table.iter_batches(chunk_rows, columns=list(wanted.values()), use_threads=False):
        texts = {name: _as_text(name, batch[name]) for name in wanted.values()}
        decoded = converter.convert(headings.fields({slot: texts[name] for slot, name in wanted.items()}, {}))
        rows = pa.arange(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        yield Chunk(decoded, partial(_originals, texts), rows), done / metadata.num_rows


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


def _originals(texts: Mapping[str, pa.Array], rows: pa.Array) -> pa.Array:
    records = pa.table(texts).take(rows).to_pylist()
    return pa.array([json.dumps(record, ensure_ascii=False).encode() for record in records], pa.binary())
