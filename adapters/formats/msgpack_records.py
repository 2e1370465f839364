"""Decodes MessagePack: one map a message.

The library takes a record apart, and each value is spelled as JSON would spell it. So a float stands for the
shortest decimal that gives it, and is refused if that has too many places.
"""

from datetime import date

import msgpack

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Fields, Form, Refusal, slot_names
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import DAY_MAX, DAY_MIN

_DAY_ONE = date(1970, 1, 1).toordinal()


class MsgpackDecoder:
    def __init__(self, element: Element) -> None:
        self._names = slot_names(element)
        self._slots = {name.lower(): slot for slot, name in enumerate(self._names)}
        self._converter = Converter(element)

    def decode(self, messages: Messages) -> Decoded:
        fields, data = Fields(self._names, len(messages)), memoryview(messages.data).cast("B")
        for row, (start, end) in enumerate(zip(messages.starts.to_pylist(), messages.ends.to_pylist(), strict=True)):
            try:
                members = _members(data[start:end])
                fields.put_record(
                    row, ((self._slots.get(str(name).lower()), *_field(value)) for name, value in members)
                )
            except Refusal as refusal:
                fields.refuse(row, refusal)
        return self._converter.convert(fields)


def _members(record: memoryview) -> tuple[tuple[object, object], ...]:
    if len(record) > RECORD_BYTES_MAX:
        raise Refusal.too_long(len(record))
    try:
        members = msgpack.unpackb(record, object_pairs_hook=tuple, strict_map_key=False)
    except msgpack.StackError:
        raise Refusal.too_deep() from None
    except ValueError as error:
        raise Refusal(Code.UNREADABLE, f"the record is not one whole MessagePack map: {error}") from None
    if type(members) is not tuple:
        raise Refusal(Code.UNREADABLE, "the record is not a MessagePack map: send one map of fields a record")
    return members


def _field(value: object) -> tuple[Form, bytes]:
    if isinstance(value, str):
        return Form.SCALAR, value.encode()
    if isinstance(value, int | float):
        return Form.SCALAR, repr(value).lower().encode()
    if value is None:
        return Form.NULL, b""
    if isinstance(value, msgpack.Timestamp):
        days, seconds = divmod(value.seconds, 86_400)
        if DAY_MIN <= days <= DAY_MAX:
            time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{value.nanoseconds:09}"
            return Form.SCALAR, f"{date.fromordinal(_DAY_ONE + days)}T{time}Z".encode()
    return Form.OTHER, f"<{type(value).__name__}>".encode()
