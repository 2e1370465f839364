"""Rows that were made under an earlier program, in the columns of a later one. Columns go by name."""

from typing import TypeVar

import pyarrow as pa

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


def conformed(rows: Rows, schema: pa.Schema) -> Rows:
    """A column that they lack is NULL. Raises ArrowInvalid if a value does not fit its new type."""
    if rows.schema.equals(schema):
        return rows
    known = {name.lower(): column for name, column in zip(rows.schema.names, rows.columns, strict=True)}
    columns = [
        _cast(known[field.name.lower()], field.type) if field.name.lower() in known else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return type(rows).from_arrays(columns, schema=schema)


def respelled(rows: pa.Table, schema: pa.Schema) -> pa.Table | None:
    """As `conformed`, but only if readers would see no difference: the columns differ in no more than their digits."""
    if rows.schema.names != schema.names or [*map(_spelling, rows.schema.types)] != [*map(_spelling, schema.types)]:
        return None
    try:
        return conformed(rows, schema)
    except pa.ArrowInvalid:
        return None


def _spelling(kind: pa.DataType) -> object:
    return kind.scale if pa.types.is_decimal(kind) else kind


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_decimal(kind):  # Arrow casts few types straight to a narrow decimal.
        column = column.cast(pa.decimal128(38, kind.scale))
    try:
        return column.cast(kind)
    except pa.ArrowNotImplementedError as error:
        raise pa.ArrowInvalid(str(error)) from None


def conformed_records(records: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """As `conformed`, to a `record_schema`. An update gives no column that it did not have."""
    if records.schema.equals(schema) or "_given" not in schema.names:
        return conformed(records, schema)
    old_width, width, count = records.schema.field("_given").type.byte_width, len(schema) - 2, len(records)
    old, given = b"".join(records["_given"].to_pylist()), bytearray(width * count)
    for index, name in enumerate(records.schema.names[:old_width]):
        given[[each.lower() for each in schema.names].index(name.lower()) :: width] = old[index::old_width]
    column = pa.Array.from_buffers(schema.field("_given").type, count, [None, pa.py_buffer(given)])
    return conformed(records.drop_columns("_given").append_column("_given", column), schema)
