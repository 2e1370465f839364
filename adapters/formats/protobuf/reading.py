"""Reads Protobuf by its writer's schema. Fields meet columns by name, so any version of a schema can be read.

A field that cannot tell absent from zero is zero. Any other that is absent is left out.
"""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats import logical
from postline.adapters.formats.fields import OP_FIELD, RECORD_BYTES_MAX, Refusal, slot_names
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.paths import slot_paths
from postline.adapters.formats.payloads import apart, joined, uncut
from postline.adapters.formats.protobuf.descriptors import file_of, message_in
from postline.adapters.formats.registry import HEADER, Schemas
from postline.adapters.formats.settings import Reading
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Column

_HEADER_BYTES_MAX = 80
_NO_HEADER = "the record does not start with a zero byte, its schema's id and its message indexes"
_encode = msgspec.json.Encoder().encode

_Spell = Callable[[Any], object]
_Read = Callable[[memoryview], bytes]


class ProtobufDecoder:
    def __init__(self, element: Element, reading: Reading) -> None:
        self._element, self._paths, self._json = element, slot_paths(element, reading.columns), JsonDecoder(element)
        self._reader, self._bare = lru_cache(1024)(self._reader_of), None
        if reading.schema:
            self._bare = self._reader_of(message_in(reading.schema, reading.message))
        else:
            self._schemas = Schemas(reading.schema_registry, "PROTOBUF", lambda _, schema: file_of(schema))

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return uncut(payloads)

    def decode(self, messages: Messages) -> Decoded:
        texts: list[bytes] = []
        refusals: dict[int, Refusal] = {}
        readers: dict[bytes, tuple[_Read, int] | Refusal] = {}
        last, found, ignored = b"", self._bare or Refusal(Code.UNREADABLE, _NO_HEADER), 0
        for data in apart(messages):
            try:
                if len(data) > RECORD_BYTES_MAX:
                    raise Refusal.too_long()
                if not self._bare and not (last and data[: len(last)] == last):
                    header, number, indexes = _header(data)
                    last, found = header, readers.get(header) or readers.setdefault(header, self._find(number, indexes))
                if isinstance(found, Refusal):
                    raise found
                texts.append(found[0](data[len(last) :]))
                ignored += found[1]
                continue
            except Refusal as refusal:
                refusals[len(texts)] = refusal.with_traceback(None)
            except DecodeError as error:
                refusals[len(texts)] = Refusal(
                    Code.UNREADABLE, f"the record is not one whole Protobuf message: {error}"
                )
            texts.append(b"{}")
        decoded = self._json.decode_rewritten(joined(texts), refusals)
        return Decoded(decoded.records, decoded.refusals, ignored)

    def _find(self, number: int, indexes: Sequence[int]) -> tuple[_Read, int] | Refusal:
        if isinstance(file := self._schemas.find(number), Refusal):
            return file
        choices = list(file.message_types_by_name.values())
        for index in indexes:
            if index >= len(choices):
                return Refusal(Code.UNREADABLE, f"the schema {number} has no message at the indexes {list(indexes)}")
            message = choices[index]
            choices = list(message.nested_types)
        return self._reader(message)

    def _reader_of(self, message: Descriptor) -> tuple[_Read, int]:
        """And the count of its fields that no column takes."""
        parse, heads = GetMessageClass(message).FromString, {path.lower().partition(".")[0] for path in self._paths}
        record = _record(message, slot_names(self._element), self._paths, self._element.columns)
        return lambda data: _encode(record(parse(data))), sum(f.name.lower() not in heads for f in message.fields)


def _header(data: memoryview) -> tuple[bytes, int, list[int]]:
    """All of it, the schema's id, and the indexes that lead to the message. Those are zigzag varints after a count."""
    numbers, bits, shift = list[int](), 0, 0
    for size, byte in enumerate(
        data[HEADER.size : _HEADER_BYTES_MAX] if data and data[0] == 0 else b"", HEADER.size + 1
    ):
        bits, shift = bits | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if bits & 1:
                break
            numbers, bits, shift = [*numbers, bits >> 1], 0, 0
            if len(numbers) > numbers[0]:
                return bytes(data[:size]), HEADER.unpack_from(data)[1], numbers[1:] or [0]
    raise Refusal(Code.UNREADABLE, _NO_HEADER)


def _record(message: Descriptor, names: Sequence[str], paths: Sequence[str], columns: Sequence[Column]) -> _Spell:
    items = {column.name: column.type.fields for column in columns}
    getters = [
        (name, getter)
        for name, path in zip(names, paths, strict=True)
        if (getter := _getter(message, path, items.get(name, ()), is_op=name == OP_FIELD))
    ]

    def record(found: Any) -> dict[str, object]:
        fields = {}
        for name, get in getters:
            if (value := get(found)) is not None:
                fields[name] = value
        return fields

    return record


def _getter(message: Descriptor, path: str, items: Sequence[Column], *, is_op: bool) -> _Spell | None:
    """None if the message has nothing at that path. The getter gives None for what is absent."""
    head, _, rest = path.lower().partition(".")
    field = next((field for field in message.fields if field.name.lower() == head), None)
    if field is None:
        return None
    name, inner, spell = field.name, field.message_type, _spelling(field)
    if field.is_repeated:
        if not items or rest or inner is None or inner.GetOptions().map_entry:
            return lambda _: logical.misfit("a repeated field")
        names = [item.name for item in items]
        item = _record(inner, names, names, ())
        return lambda found: list(map(item, getattr(found, name)))
    if rest and (inner is None or (spell := _getter(inner, rest, items, is_op=is_op)) is None):
        return None if inner else lambda _: logical.misfit(f"{name} is not a message")
    plain = spell or (lambda value: value)
    if field.has_presence:
        return lambda found: plain(getattr(found, name)) if found.HasField(name) else None
    if is_op:
        return lambda found: plain(getattr(found, name)) or None
    return (lambda found: plain(getattr(found, name))) if spell else attrgetter(name)


def _spelling(field: FieldDescriptor) -> _Spell | None:
    if (inner := field.message_type) is not None:
        if inner.file.name == "google/protobuf/wrappers.proto":
            return _getter(inner, "value", (), is_op=False)
        names, spell = _KNOWN.get(inner.full_name, ("", None))
        if spell is None or [(each.name, each.type) for each in inner.fields] != names:
            return lambda _: logical.misfit(inner.full_name)
        return spell
    if field.enum_type is not None:
        symbols = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: symbols.get(number, number)
    return None if field.type == _F.TYPE_STRING and _is_proto3(field) else _SCALARS.get(field.type)


def _is_proto3(field: Any) -> bool:
    return FileDescriptorProto.FromString(field.file.serialized_pb).syntax == "proto3"


def _single(value: float) -> str:
    """The shortest decimal that gives this 32-bit float."""
    texts = (f"{value:.{digits}g}" for digits in range(6, 10))
    return next((text for text in texts if array("f", [float(text)])[0] == value), repr(value))


def _text(value: str | bytes) -> object:
    return value if type(value) is str else logical.misfit("bytes")  # proto2 lets a string hold any bytes.


_F = FieldDescriptor
_SCALARS: dict[int, _Spell] = {
    _F.TYPE_DOUBLE: repr,
    _F.TYPE_FLOAT: _single,
    _F.TYPE_BYTES: _text,
    _F.TYPE_STRING: _text,
}
_KNOWN: dict[str, tuple[object, _Spell | None]] = {
    "google.protobuf.Timestamp": (
        [("seconds", _F.TYPE_INT64), ("nanos", _F.TYPE_INT32)],
        lambda time: logical.instant_at(time.seconds, time.nanos),
    ),
    "google.type.Date": (
        [("year", _F.TYPE_INT32), ("month", _F.TYPE_INT32), ("day", _F.TYPE_INT32)],
        lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}",
    ),
    "google.type.Decimal": ([("value", _F.TYPE_STRING)], lambda number: _text(number.value or "0")),
    "google.type.Money": (
        [("currency_code", _F.TYPE_STRING), ("units", _F.TYPE_INT64), ("nanos", _F.TYPE_INT32)],
        lambda money: logical.decimal_of(logical.decimal_bytes(money.units * 10**9 + money.nanos), 9),
    ),
    "confluent.type.Decimal": (
        [("value", _F.TYPE_BYTES), ("precision", _F.TYPE_UINT32), ("scale", _F.TYPE_INT32)],
        lambda number: logical.decimal_of(number.value or b"\0", number.scale),
    ),
}
