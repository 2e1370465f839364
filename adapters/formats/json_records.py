"""Decodes JSON: one object a message.

The scanner takes the plain records. msgspec judges each that it declines, and is the authority on what JSON is.
A number is only ever handled as the text that was sent.
"""

import json

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.fields import Fields, Form, Refusal, field_extent, field_form, slot_names
from postline.adapters.formats.scanner import DECLINED, SCAN, TOTALS, Doubt, name_table
from postline.views.events import Code
from postline.views.plan.program import Element

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_unescape = msgspec.json.Decoder(str).decode
# msgspec keeps only the last of two fields with one name, so the standard library lists a valid record's fields.
_members = json.JSONDecoder(object_pairs_hook=tuple, parse_float=str, parse_int=str).decode
_ESCAPED, _SCALAR = int(Form.ESCAPED), Form.SCALAR


class JsonDecoder:
    def __init__(self, element: Element) -> None:
        self._names = slot_names(element)
        self._name_table = pa.py_buffer(name_table(self._names))
        self._slots = {name.lower(): slot for slot, name in enumerate(self._names)}
        self._converter = Converter(element)
        SCAN.compile()

    def decode(self, messages: Messages) -> Decoded:
        rows = len(messages)
        fields = Fields(self._names, rows, messages.data)
        starts, ends = _bounds(messages.starts), _bounds(messages.ends)
        notes = pa.allocate_buffer(TOTALS.size + DECLINED.size * rows)
        declined = SCAN(messages.data, rows, self._name_table, starts, ends, fields.words, notes)
        fields.ignored, fields.text_bytes = TOTALS.unpack_from(notes)
        if declined:
            data, row_starts, row_ends = memoryview(messages.data), *(memoryview(b).cast("q") for b in (starts, ends))
            for row, doubts, ignored in DECLINED.iter_unpack(notes.slice(TOTALS.size, DECLINED.size * declined)):
                record = data[row_starts[row] : row_ends[row]]
                try:
                    if doubts < Doubt.UNPLACED:
                        _confirm(fields, row, data, record, doubts)
                        fields.ignored += ignored
                    else:
                        self._take_apart(fields, row, record, Doubt(doubts))
                except Refusal as refusal:
                    fields.refuse(row, refusal)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    fields.refuse(row, Refusal(Code.UNREADABLE, _unreadable(error)))
                except RecursionError:
                    fields.refuse(row, Refusal.too_deep())
        return self._converter.convert(fields)

    def _take_apart(self, fields: Fields, row: int, record: memoryview, doubts: Doubt) -> None:
        if Doubt.TOO_LONG in doubts:
            raise Refusal.too_long(len(record))
        if Doubt.TOO_DEEP in doubts:
            raise Refusal.too_deep()
        text = str(record, "utf-8")
        _validate(record)
        if not text.lstrip().startswith("{"):
            raise Refusal(Code.UNREADABLE, 'the record is not a JSON object: send one {"field": value, ...} a record')
        fields.put_record(row, ((self._slots.get(name.lower()), *_field(value)) for name, value in _members(text)))


def _bounds(numbers: pa.Array) -> pa.Buffer | None:
    buffer = numbers.buffers()[1]
    return buffer.slice(8 * numbers.offset) if numbers.offset else buffer


def _confirm(fields: Fields, row: int, data: memoryview, record: memoryview, doubts: int) -> None:
    """Finish a record whose fields the scanner found."""
    _validate(record)
    if doubts != Doubt.NESTED:
        for slot, word in enumerate(fields.of_row(row)):
            if field_form(word) == _ESCAPED:
                start, length = field_extent(word)
                fields.put(slot, row, _SCALAR, _unescape(data[start - 1 : start + length + 1]).encode())


def _field(value: object) -> tuple[Form, bytes]:
    if isinstance(value, str):
        return Form.SCALAR, value.encode()
    if isinstance(value, bool):
        return Form.SCALAR, b"true" if value else b"false"
    if value is None:
        return Form.NULL, b""
    return Form.OTHER, b"[...]" if isinstance(value, list) else b"{...}"


def _unreadable(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"the record is not UTF-8 text, at byte {error.start}: send it as UTF-8"
    return f"the record is not one whole JSON object: {str(error).removeprefix('JSON is malformed: ')}"
