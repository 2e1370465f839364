"""Columns that come with types, as in Parquet and Arrow: taken as they are if they fit, or else as text."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.cells import slot_of
from postline.adapters.formats.encode import json_rows
from postline.views.plan.types import DAY_MAX, DAY_MIN, MICROS_PER_DAY, TEXT, Column, Kind, Type

_KINDS = {
    Kind.INTEGER: pa.types.is_integer,
    Kind.DECIMAL: pa.types.is_decimal,
    Kind.DOUBLE: pa.types.is_float64,
    Kind.BOOLEAN: pa.types.is_boolean,
    Kind.TEXT: lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind),
    Kind.DATE: pa.types.is_date32,
    Kind.TIMESTAMP: pa.types.is_timestamp,
}


def of_type(declared: Type, values: pa.Array, *, is_validated: bool = False) -> pa.Array | None:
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


def flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def as_text(name: str, values: pa.Array) -> pa.Array:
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


def as_json(column: Column, lists: pa.Array) -> pa.Array:
    """Lists of structs as JSON text, with the fields that are declared. A column of text is taken to be that."""
    if not pa.types.is_nested(lists.type):
        return as_text(column.name, lists)
    names, item = [field.name for field in column.type.fields], getattr(lists.type, "value_type", None)
    if not isinstance(item, pa.StructType) or all(slot_of(name, names) is None for name in item.names):
        raise FileError(f"the column {column.name} holds {lists.type}, but is declared {column.type}.")
    texts: dict[str, pa.Array] = {}
    for name, values in zip(item.names, lists.flatten().flatten(), strict=True):
        if (slot := slot_of(name, names)) is not None:
            if names[slot] in texts:
                raise FileError(f"two fields of {column.name} are named {names[slot]}: remove or rename one.")
            texts[names[slot]] = as_text(f"{column.name}.{name}", values).cast(pa.string())
    objects = json_rows([Column(name, TEXT) for name in texts], pa.record_batch(texts)).combine_chunks()
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    items = pa.ListArray.from_arrays(offsets, objects.view(pa.string()), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(items, ","), "]", "")


def originals_of(texts: Mapping[str, pa.Array]) -> pa.Array:
    """Each row as a JSON object of strings."""
    rows = pa.record_batch({name: values.cast(pa.string()) for name, values in texts.items()})
    return json_rows([Column(name, TEXT) for name in texts], rows).combine_chunks()
