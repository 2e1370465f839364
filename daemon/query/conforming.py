"""Old records in today's columns. They are matched by name, and a value is converted exactly or not at all."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from postline.daemon.query.limits import QueryError


def conformed(
    records: pa.RecordBatch, schema: pa.Schema, stream: str, used: Collection[str]
) -> tuple[pa.RecordBatch, set[str]]:
    """A missing column is NULL. So are those that cannot be converted but are not used, which it also names."""
    logged = dict(zip(map(str.lower, records.schema.names), records.columns, strict=True))
    arrays, lost = [], set()
    for field in schema:
        values = logged.get(field.name.lower())
        try:
            values = None if values is None else _converted(values, field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            if field.name in used:
                first, last = pc.min_max(records["_commit"]).as_py().values()
                raise QueryError(
                    f"Between commits {first} and {last}, {stream}.{field.name} was logged with another type, and a "
                    f"value does not fit today's: {error}. Leave the column out, or ask for later commits by _commit."
                ) from None
            values = None
            lost.add(field.name)
        arrays.append(pa.nulls(records.num_rows, field.type) if values is None else values)
    return pa.RecordBatch.from_arrays(arrays, schema=schema), lost


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if _is_exact(values.type) and _is_exact(kind):  # Arrow checks each digit only from a wider decimal.
        scale = max(getattr(each, "scale", 0) for each in (values.type, kind))
        return values.cast(pa.decimal256(76, scale)).cast(kind)
    if pa.types.is_list(values.type) and pa.types.is_list(kind):
        structs = values.values
        logged = dict(zip((field.name.lower() for field in structs.type), structs.flatten(), strict=True))
        absent = pa.nulls(len(structs))
        fields = [_converted(logged.get(field.name.lower(), absent), field.type) for field in kind.value_type]
        items = pa.StructArray.from_arrays(fields, fields=list(kind.value_type), mask=structs.is_null())
        return pa.Array.from_buffers(kind, len(values), values.buffers()[:2], offset=values.offset, children=[items])
    if pa.types.is_date(values.type) and pa.types.is_timestamp(kind):
        return values.cast(kind)
    texts = values.cast(pa.string())  # Arrow would round a double, or cut a time, but it reads text strictly.
    return _converted(texts.cast(pa.decimal256(76, 38)), kind) if _is_exact(kind) else texts.cast(kind)


def _is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) or pa.types.is_integer(kind))
