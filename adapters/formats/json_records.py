"""Decodes JSON: one object a message.

The scanner takes nearly every record, in a pass for the record and one for each nested object that a column is in.
msgspec judges each record that it declines, and is the authority on what JSON is. A number is only ever handled as the
text that was sent.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import count

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Fields, Refusal, slot_names
from postline.adapters.formats.json_syntax import UNESCAPE, UNESCAPE_SLACK_BYTES
from postline.adapters.formats.lines import split_json
from postline.adapters.formats.lists import ListConverter
from postline.adapters.formats.paths import NO_COLUMNS, Level
from postline.adapters.formats.payloads import apart, bounds
from postline.adapters.formats.reasons import shown
from postline.adapters.formats.scanner import SCAN, TOTALS, name_table
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

_validate = msgspec.json.Decoder(msgspec.Raw).decode
# msgspec keeps only the last of two fields with one name, so the standard library lists a valid record's fields.
_members = json.JSONDecoder(object_pairs_hook=tuple, parse_float=str, parse_int=str).decode
_PLACE = re.compile(r"\(byte (\d+)\)$")

_Members = tuple[tuple[str, object], ...]


def converter_of(element: Element) -> Converter:
    has_lists = any(column.type.kind is Kind.LIST for column in element.columns)
    return ListConverter(element, JsonDecoder) if has_lists else Converter(element)


class JsonDecoder:
    def __init__(self, element: Element, columns: Mapping[str, str] = NO_COLUMNS) -> None:
        self._names, self.wanted = slot_names(element), Level.of(element, columns)
        self._lists = frozenset(column.name.lower() for column in element.columns if column.type.kind is Kind.LIST)
        spare = count(len(self._names))
        self._passes = list(_passes(self.wanted, None, spare))
        self._spare_slots = next(spare) - len(self._names)
        self._copies = {
            (slots[0], other) for level in self.wanted.walk() for slots in level.slots.values() for other in slots[1:]
        }
        self.converter = converter_of(element)
        SCAN.compile()

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return split_json(payloads)

    def decode(self, messages: Messages) -> Decoded:
        return self.converter.convert(self.find_fields(messages))

    def decode_rewritten(self, texts: Messages, refusals: Mapping[int, Refusal]) -> Decoded:
        """Of another format's records, as JSON. Each that is already refused is an empty object."""
        fields = self.find_fields(texts)
        for row, refusal in refusals.items():
            fields.refuse(row, refusal)
        return self.converter.convert(fields)

    def find_fields(self, messages: Messages) -> Fields:
        rows, data = len(messages), messages.data
        fields = Fields(self._names, rows, data, self._lists, self._spare_slots)
        notes, declined, has_escapes = pa.allocate_buffer(TOTALS.size + 8 * rows), set[int](), False
        for holder, names in self._passes:
            places = bounds(messages) if holder is None else (fields.of_slot(holder), None)
            doubtful = SCAN(data, rows, names, *places, fields.words, notes)
            ignored, text_bytes, escapes = TOTALS.unpack_from(notes)
            fields.ignored, fields.text_bytes = fields.ignored + ignored, fields.text_bytes + text_bytes
            has_escapes |= escapes
            if doubtful:
                declined.update(memoryview(notes).cast("q")[TOTALS.size // 8 :][:doubtful])
        if has_escapes:
            unescaped = pa.allocate_buffer(fields.text_bytes + UNESCAPE_SLACK_BYTES)
            fields.rewritten += memoryview(unescaped)[: UNESCAPE(fields.words, data, unescaped)]
        for source, target in self._copies:
            fields.copy(source, target)
        fields.text_bytes *= 1 + len(self._copies)
        if declined:
            for row, record in zip(declined, apart(messages, declined), strict=True):
                try:
                    fields.put_parsed(row, list(self._placed(_parse(record), self.wanted)))
                except Refusal as refusal:
                    fields.refuse(row, refusal)
        return fields

    def _placed(self, members: _Members, level: Level) -> Iterator[tuple[str, object]]:
        """Each value under the name of its slot, or else under none."""
        for name, value in members:
            yield from ((self._names[slot], value) for slot in level.slots.get(name.lower(), ()))
            if (inner := level.inner.get(name.lower())) is None:
                if not level.wants(name):
                    yield "", value
            elif type(value) is tuple:
                yield from self._placed(value, inner)
            elif value is None:
                yield from ((self._names[slot], None) for slots in inner.slots.values() for slot in slots)
            else:
                raise Refusal(Code.BAD_VALUE, f"{name} is not an object, but `columns` looks for a field inside it")


def _passes(level: Level, holder: int | None, spare: Iterator[int]) -> Iterator[tuple[int | None, pa.Buffer]]:
    """For each pass, the slot that holds its objects, and its names."""
    slots = {name: each[0] for name, each in level.slots.items()}
    slots |= {name: next(spare) for name in level.inner if name not in slots}
    yield holder, pa.py_buffer(name_table(slots))
    for name, inner in level.inner.items():
        yield from _passes(inner, slots[name], spare)


def _parse(record: memoryview) -> _Members:
    if len(record) > RECORD_BYTES_MAX:
        raise Refusal.too_long()
    try:
        _validate(record)
        members = _members(str(record, "utf-8"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unreadable(record, error) from None
    if type(members) is not tuple:
        raise Refusal(Code.UNREADABLE, 'the record is not a JSON object: send one {"field": value, ...} a record')
    return members


def unreadable(record: memoryview, error: Exception) -> Refusal:
    """For what msgspec raises."""
    if isinstance(error, RecursionError):
        return Refusal.too_deep()
    if isinstance(error, UnicodeDecodeError):
        return Refusal(Code.UNREADABLE, "the record has text that is not UTF-8: send it as UTF-8")
    why = str(error).removeprefix("JSON is malformed: ")
    if place := _PLACE.search(why):
        why += f" near {shown(bytes(record[max(int(place[1]) - 20, 0) :][:40]))}"
    return Refusal(Code.UNREADABLE, f"the record is not one whole JSON object: {why}")
