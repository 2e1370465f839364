"""Writes Protobuf: by a schema file, or else by a schema that is made from the columns, numbered in their order."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from postline.adapters.formats import logical
from postline.adapters.formats.fitting import Fit, SchemaEncoder, Target, column_for, identifier, integers
from postline.adapters.formats.protobuf.descriptors import is_built_in, message_in, only_message
from postline.adapters.formats.settings import SchemaError, Writing, schema_text
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, Column, Kind

_TYPES = {
    Kind.BOOLEAN: ("bool", None),
    Kind.INTEGER: ("int64", None),
    Kind.DOUBLE: ("double", None),
    Kind.TEXT: ("string", None),
    Kind.DECIMAL: (".confluent.type.Decimal", "confluent/type/decimal.proto"),
    Kind.DATE: (".google.type.Date", "google/type/date.proto"),
    Kind.TIMESTAMP: (".google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
}
_F = FieldDescriptor
_KINDS = {_F.TYPE_BOOL: Kind.BOOLEAN, _F.TYPE_DOUBLE: Kind.DOUBLE, _F.TYPE_STRING: Kind.TEXT, _F.TYPE_ENUM: Kind.TEXT}
_BOUNDS = {
    _F.CPPTYPE_INT32: integers(32),
    _F.CPPTYPE_INT64: integers(64),
    _F.CPPTYPE_UINT32: integers(32, is_signed=False),
    _F.CPPTYPE_UINT64: integers(64, is_signed=False),
}
_EPOCH = date(1970, 1, 1)


class ProtobufEncoder(SchemaEncoder):
    def __init__(self, element: Element, writing: Writing, subject: str) -> None:
        text = schema_text(writing.schema) if writing.schema else _schema_of(element)
        message = message_in(writing.schema, writing.message) if writing.schema else only_message(text)
        fits = []
        for imported in (each.name for each in message.file.dependencies if writing.registry):
            if not is_built_in(imported):
                raise SchemaError(f"it imports {imported}, but only a file that stands alone can be registered")
        for field in message.fields:
            if column := column_for(field.name, element.visible_columns):
                fits.append(Fit(field.name, column, _target(field, column)))
            elif field.is_required:
                raise SchemaError(f"its field {field.name} is required, and {element.name} has no such column")
        super().__init__(writing, subject, "PROTOBUF", text, fits)
        self._class, self._indexes = GetMessageClass(message), _indexes(message) if writing.registry else b""

    def write(self, header: bytes, records: Iterator[dict[str, Any]], suffix: bytes) -> list[bytes]:
        header, make = header + self._indexes, self._class
        return [header + make(**record).SerializeToString() + suffix for record in records]


def _schema_of(element: Element) -> str:
    imports, fields = set(), ""
    for number, column in enumerate(element.visible_columns, 1):
        own = column.type
        kind, source = _TYPES[Kind.DECIMAL if own.is_exact and own != BIGINT else own.kind]
        imports |= {f'import "{source}";\n'} if source else set()
        label = "optional " if column.nullable and not source else ""
        fields += f"  {label}{kind} {identifier(column.name)} = {number};\n"
    head = f'syntax = "proto3";\npackage postline;\n{"".join(sorted(imports))}'
    return f"{head}\nmessage {identifier(element.name)} {{\n{fields}}}\n"


def _indexes(message: Descriptor) -> bytes:
    """The way to the message in its file, as zigzag varints after their count. A lone zero stands for the first."""
    path: list[int] = []
    inner: Descriptor | None = message
    while inner is not None:
        outer = inner.containing_type
        siblings = outer.nested_types if outer else inner.file.message_types_by_name.values()
        path, inner = [[each.name for each in siblings].index(inner.name), *path], outer
    data = bytearray()
    for number in [0] if path == [0] else [len(path), *path]:
        number <<= 1
        while number > 0x7F:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return bytes(data)


def _target(field: FieldDescriptor, column: Column) -> Target:
    target, inner = partial(Target, is_nullable=field.has_presence and not field.is_required), field.message_type
    if field.is_repeated:
        return target(None)
    if inner is None:
        bounds = _BOUNDS.get(field.cpp_type)
        return target(Kind.INTEGER if bounds else _KINDS.get(field.type), bounds=bounds)
    if inner.file.name == "google/protobuf/wrappers.proto" or inner.full_name == "google.type.Decimal":
        wrapped = _target(inner.fields[0], column)
        return target(wrapped.kind, bounds=wrapped.bounds, spell=lambda value: {"value": value})
    match inner.full_name:
        case "confluent.type.Decimal":
            return target(Kind.DECIMAL, scale=column.type.scale, spell=partial(_decimal, column))
        case "google.protobuf.Timestamp":
            return target(Kind.TIMESTAMP, scale=9, spell=lambda n: {"seconds": n // 10**9, "nanos": n % 10**9})
        case "google.type.Date":
            return target(Kind.DATE, spell=_date)
    return target(None)


def _decimal(column: Column, unscaled: int) -> dict[str, object]:
    return {"value": logical.decimal_bytes(unscaled), "precision": column.type.precision, "scale": column.type.scale}


def _date(days: int) -> dict[str, int]:
    day = _EPOCH + timedelta(days)
    return {"year": day.year, "month": day.month, "day": day.day}
