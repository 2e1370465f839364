"""Decodes MessagePack: one map a message.

The library takes a record apart. A flat one is then written as JSON, which is the quickest way to its fields, and any
other is placed field by field. Either way a float stands for the shortest decimal that gives it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date

import msgpack
import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.encode import JsonEncoder, Rows
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Form, Refusal, parsed_field
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.payloads import apart, joined, split_each
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Column

_EPOCH = date(1970, 1, 1).toordinal()
_SMALL_RECORD_BYTES = 1 << 14
_FIXMAP, _MAP_16 = 0x80, b"\xde"
_MAPS, _ARRAYS = bytes([*range(0x80, 0x90), 0xDE, 0xDF]), bytes([*range(0x90, 0xA0), 0xDC, 0xDD])
_FLAT = frozenset([str, int, float, bool, type(None), msgpack.Timestamp])
_LEFT_OUT = b"{}"


class MsgpackDecoder:
    def __init__(self, element: Element) -> None:
        self._json = JsonDecoder(element)

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return split_each(payloads, _cut)

    def decode(self, messages: Messages) -> Decoded:
        records = apart(messages)
        texts = list(map(_as_json, records))
        fields = self._json.find_fields(joined(texts))
        for row, text in enumerate(texts):
            if text is _LEFT_OUT:
                try:
                    fields.put_parsed(row, _members(records[row]), _field)
                except Refusal as refusal:
                    fields.refuse(row, refusal)
        return self._json.converter.convert(fields)


class MsgpackEncoder:
    """A map of the values that JSON has, so a decimal is a string."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._json = JsonEncoder(columns)

    def encode(self, rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
        parse, pack = msgspec.json.decode, msgspec.msgpack.encode
        chunks = ([pack(parse(text)) + suffix for text in each.to_pylist()] for each in self._json.encode(rows).chunks)
        return pa.chunked_array(list(chunks), pa.binary())


def _cut(payload: memoryview) -> Iterator[memoryview]:
    """Maps end to end, or in one array. Whatever is malformed stays whole, to be refused."""
    walker, start = msgpack.Unpacker(max_buffer_size=len(payload) + 1), 0
    walker.feed(payload)
    with suppress(ValueError, msgpack.OutOfData):
        if payload and payload[0] in _ARRAYS:
            walker.read_array_header()
            start = walker.tell()
        while start < len(payload) and payload[start] in _MAPS:
            walker.skip()
            yield payload[start : (start := walker.tell())]
    if start < len(payload):
        yield payload[start:]


def _instant(time: msgpack.Timestamp) -> str:
    days, seconds = divmod(time.seconds, 86_400)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{time.nanoseconds:09}"
    return f"{date.fromordinal(_EPOCH + days)}T{clock}Z"


_encode = msgspec.json.Encoder(enc_hook=_instant).encode


def _as_json(record: memoryview) -> bytes:
    """The same record, or _LEFT_OUT where JSON would lose something: a repeated name, a NaN, or bytes."""
    if len(record) > _SMALL_RECORD_BYTES:
        return _LEFT_OUT
    try:
        members = msgpack.unpackb(record, max_array_len=0)
        values = list(members.values())
        "".join(members)  # Fails unless every name is text.
        if not _FLAT.issuperset(map(type, values)):
            return _LEFT_OUT
        text = _encode(members)
    except (ValueError, OverflowError, AttributeError, TypeError):
        return _LEFT_OUT
    is_whole = record[0] - _FIXMAP == len(values) or record[:3] == _MAP_16 + len(values).to_bytes(2)
    return text if is_whole and (b"null" not in text or text.count(b"null") == values.count(None)) else _LEFT_OUT


def _members(record: memoryview) -> tuple[tuple[object, object], ...]:
    if len(record) > RECORD_BYTES_MAX:
        raise Refusal.too_long()
    try:
        walker = msgpack.Unpacker(max_buffer_size=len(record) + 1)
        walker.feed(record)
        walker.skip()  # Unpacking makes room for as many items as an array claims, so first see that they are there.
        members = msgpack.unpackb(record, object_pairs_hook=tuple, strict_map_key=False)
    except msgpack.StackError:
        raise Refusal.too_deep() from None
    except (ValueError, msgpack.OutOfData) as error:
        why = str(error) or "it is cut short or malformed"
        raise Refusal(Code.UNREADABLE, f"the record is not one whole MessagePack map: {why}") from None
    if type(members) is not tuple:
        raise Refusal(Code.UNREADABLE, "the record is not a MessagePack map: send one map of fields a record")
    return members


def _field(value: object) -> tuple[Form, bytes]:
    if not isinstance(value, msgpack.Timestamp):
        return parsed_field(value)
    try:
        return Form.SCALAR, _instant(value).encode()
    except (ValueError, OverflowError):
        return Form.OTHER, f"{value.seconds} seconds from 1970".encode()
