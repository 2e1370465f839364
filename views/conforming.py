"""Rows that were made under an earlier program, in the columns of a later one.

Columns go by name, and a value is converted exactly or not at all.
"""

from typing import TypeVar

import pyarrow as pa

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


def conformed(rows: Rows, schema: pa.Schema) -> Rows:
    """A column that they lack is NULL. Raises ArrowInvalid if a value does not fit its new type."""
    if rows.schema.equals(schema):
        return rows
    places = {name.lower(): place for place, name in enumerate(rows.schema.names)}
    columns = [
        pa.nulls(len(rows), field.type)
        if (place := places.get(field.name.lower())) is None
        else _converted(rows.column(place), field.type)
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


def _converted(values: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if values.type == kind:
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array([_converted(chunk, kind) for chunk in values.chunks], kind)
    try:
        return _cast(values, kind)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise pa.ArrowInvalid(str(error)) from None


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if _is_exact(values.type) and _is_exact(kind):  # Arrow checks each digit only from a wider decimal.
        scale = max(getattr(each, "scale", 0) for each in (values.type, kind))
        return values.cast(pa.decimal256(76, scale)).cast(kind)
    if pa.types.is_list(values.type) and pa.types.is_list(kind):
        fields = conformed(pa.RecordBatch.from_struct_array(values.values), pa.schema(kind.value_type))
        items = pa.StructArray.from_arrays(fields.columns, fields=[*kind.value_type], mask=values.values.is_null())
        return pa.Array.from_buffers(kind, len(values), values.buffers()[:2], offset=values.offset, children=[items])
    if pa.types.is_date(values.type) and pa.types.is_timestamp(kind):
        return values.cast(kind)
    texts = values.cast(pa.string())  # Arrow would round a double, or cut a time, but it reads text strictly.
    if _is_exact(kind):
        return _cast(texts.cast(pa.decimal256(76, 38)), kind)
    read = texts.cast(kind)
    if _is_exact(values.type) and pa.types.is_floating(kind) and not _cast(read, values.type).equals(values):
        raise pa.ArrowInvalid("a number has more digits than a DOUBLE keeps")
    return read


def _is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) or pa.types.is_integer(kind))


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
