"""Decodes JSON: one object a message.

The scanner takes the plain records. msgspec judges each that it declines, and is the authority on what JSON is.
A number is only ever handled as the text that was sent.
"""

import json
import re

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.fields import FORM_MASK, Fields, Form, Refusal, field_extent, parsed_field, slot_names
from postline.adapters.formats.lists import ListConverter
from postline.adapters.formats.payloads import split_each
from postline.adapters.formats.reasons import shown
from postline.adapters.formats.scanner import DECLINED, SCAN, TOTALS, Doubt, name_table
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_unescape = msgspec.json.Decoder(str).decode
# msgspec keeps only the last of two fields with one name, so the standard library lists a valid record's fields.
_members = json.JSONDecoder(object_pairs_hook=tuple, parse_float=str, parse_int=str).decode
# Plain numbers are much quicker than an enum's members, and these are used for each record.
_ESCAPED, _SCALAR, _NESTED, _UNPLACED = int(Form.ESCAPED), int(Form.SCALAR), int(Doubt.NESTED), int(Doubt.UNPLACED)


def converter_of(element: Element) -> Converter:
    has_lists = any(column.type.kind is Kind.LIST for column in element.columns)
    return ListConverter(element, JsonDecoder) if has_lists else Converter(element)


class JsonDecoder:
    def __init__(self, element: Element) -> None:
        self._names = slot_names(element)
        self._name_table = pa.py_buffer(name_table(self._names))
        self._lists = frozenset(column.name.lower() for column in element.columns if column.type.kind is Kind.LIST)
        self.converter = converter_of(element)
        SCAN.compile()

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return split_each(payloads, _cut)

    def decode(self, messages: Messages) -> Decoded:
        return self.converter.convert(self.find_fields(messages))

    def find_fields(self, messages: Messages) -> Fields:
        rows = len(messages)
        fields = Fields(self._names, rows, messages.data, self._lists)
        starts, ends = _bounds(messages.starts), _bounds(messages.ends)
        notes = pa.allocate_buffer(TOTALS.size + DECLINED.size * rows)
        declined = SCAN(messages.data, rows, self._name_table, starts, ends, fields.words, notes)
        fields.ignored, fields.text_bytes = TOTALS.unpack_from(notes)
        if declined:
            _judge(fields, messages, notes.slice(TOTALS.size, DECLINED.size * declined))
        return fields


def _cut(payload: memoryview) -> list[bytes]:
    try:
        whole = bytes(_validate(payload))
        return list(map(bytes, msgspec.json.decode(whole, type=list[msgspec.Raw]))) if whole[:1] == b"[" else [whole]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return [line for line in bytes(payload).splitlines() if line.strip()]


def _bounds(numbers: pa.Array) -> pa.Buffer:
    buffer = numbers.buffers()[1]
    return buffer.slice(8 * numbers.offset) if numbers.offset else buffer


def _judge(fields: Fields, messages: Messages, declined: pa.Buffer) -> None:
    data = memoryview(messages.data)
    starts, ends = (memoryview(_bounds(each))[: 8 * fields.rows].cast("q") for each in (messages.starts, messages.ends))
    for row, doubts, ignored in DECLINED.iter_unpack(declined):
        record = data[starts[row] : ends[row]]
        try:
            if doubts >= _UNPLACED:
                _take_apart(fields, row, record, doubts)
                continue
            _validate(record)
            if doubts != _NESTED:
                _rewrite_escapes(fields, row, data)
            fields.ignored += ignored
        except Refusal as refusal:
            fields.refuse(row, refusal)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            fields.refuse(row, Refusal(Code.UNREADABLE, _unreadable(record, error)))
        except RecursionError:
            fields.refuse(row, Refusal.too_deep())


def _rewrite_escapes(fields: Fields, row: int, data: memoryview) -> None:
    for slot, word in enumerate(fields.of_row(row)):
        if word & FORM_MASK == _ESCAPED:
            start, length = field_extent(word)
            fields.put(slot, row, _SCALAR, _unescape(data[start - 1 : start + length + 1]).encode())


def _take_apart(fields: Fields, row: int, record: memoryview, doubts: int) -> None:
    if doubts >= Doubt.TOO_DEEP:
        raise Refusal.too_long() if doubts >= Doubt.TOO_LONG else Refusal.too_deep()
    text = str(record, "utf-8")
    _validate(record)
    if not text.lstrip().startswith("{"):
        raise Refusal(Code.UNREADABLE, 'the record is not a JSON object: send one {"field": value, ...} a record')
    fields.put_parsed(row, _members(text), parsed_field)


def _unreadable(record: memoryview, error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"the record is not UTF-8 text, at byte {error.start}: send it as UTF-8"
    why = str(error).removeprefix("JSON is malformed: ")
    if place := re.search(r"\(byte (\d+)\)$", why):
        why += f" near {shown(bytes(record[max(int(place[1]) - 20, 0) :][:40]))}"
    return f"the record is not one whole JSON object: {why}"
