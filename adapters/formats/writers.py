"""Writes rows to a file as JSON Lines, CSV or Parquet, a table at a time. Each picks its columns by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, Protocol

import pyarrow as pa

from postline.adapters.formats.encode import json_lines
from postline.views.plan.types import Column, Kind

_CSV_BATCH_ROWS = 1 << 14
_ROW_GROUP_BYTES = 16 << 20


class Writer(Protocol):
    def write(self, rows: pa.Table) -> None: ...

    def finish(self) -> None:
        """Write what is held back. The file stays open."""


class _JsonLinesWriter:
    def __init__(self, columns: Sequence[Column], file: BinaryIO) -> None:
        self._columns, self._file = columns, file

    def write(self, rows: pa.Table) -> None:
        self._file.writelines(json_lines(self._columns, rows))

    def finish(self) -> None:
        self._file.flush()


class _CsvWriter:
    def __init__(self, columns: Sequence[Column], file: BinaryIO) -> None:
        from postline.adapters.formats.csv_output import csv_header, csv_lines

        self._columns, self._file, self._lines = columns, file, csv_lines
        file.write(csv_header(columns))

    def write(self, rows: pa.Table) -> None:
        for batch in rows.to_batches(_CSV_BATCH_ROWS):
            if batch.num_rows:
                self._file.write(self._lines(self._columns, batch))

    def finish(self) -> None:
        self._file.flush()


class _ParquetWriter:
    def __init__(self, columns: Sequence[Column], file: BinaryIO) -> None:
        import pyarrow.parquet

        self._schema = pa.schema((column.name, _stored_type(column)) for column in columns)
        repetitive = [column.name for column in columns if column.type.kind in (Kind.TEXT, Kind.DATE)]
        self._file, self._writer = file, pyarrow.parquet.ParquetWriter(file, self._schema, use_dictionary=repetitive)
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def write(self, rows: pa.Table) -> None:
        self._held.append(rows.select(self._schema.names).cast(self._schema))
        self._held_bytes += self._held[-1].nbytes
        if self._held_bytes >= _ROW_GROUP_BYTES:
            self._write_group()

    def finish(self) -> None:
        if self._held:
            self._write_group()
        self._writer.close()
        self._file.flush()

    def _write_group(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        self._writer.write_table(pa.concat_tables(held))


def _stored_type(column: Column) -> pa.DataType:
    """Few readers know Arrow's 64-bit decimals."""
    kind = column.type
    return pa.decimal128(kind.precision, kind.scale) if kind.kind is Kind.DECIMAL else kind.arrow


WRITERS: Mapping[str, Callable[[Sequence[Column], BinaryIO], Writer]] = {
    "csv": _CsvWriter,
    "jsonl": _JsonLinesWriter,
    "parquet": _ParquetWriter,
}
