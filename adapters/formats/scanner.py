"""Finds the fields of JSON objects, in machine code that is compiled once and serves every input.

It vouches only for a flat object with no escapes. It declines any other record, and says why, so that a JSON library
can judge that one. Where it steps over an escape or a nested value, the fields that it found hold if the library
finds the record valid.

A lead is what comes before a value: a brace or comma, the name and the colon. Records of a feed tend to have the same
leads, so each is first compared with the one that the last record had in that place.
"""

import struct
from collections.abc import Sequence
from enum import IntFlag

from postline.adapters.formats.fields import NESTING_MAX, RECORD_BYTES_MAX, Form, field_word
from postline.adapters.formats.peek import peek
from postline.views.functions.scalars import digit_bits, lower_case
from postline.views.staging import (
    TRUE,
    Arguments,
    Block,
    Bool,
    Int,
    Kernel,
    Span,
    Var,
    any_of,
    block,
    count,
    either,
    give,
    loop,
    routine,
    select,
    when,
)

TOTALS = struct.Struct("2q")  # The ignored fields of the records that were taken, and the length of all fields.
DECLINED = struct.Struct("3i")  # A row, its Doubts, and its ignored fields.

_LEAD_BYTES = 32
_MEMORY_BYTES = _LEAD_BYTES + 8  # A lead, its length and its slot.
_LEADS_REMEMBERED = 256
_UNDECLARED = -1


class Doubt(IntFlag):
    NESTED = 1
    ESCAPED = 2  # In a value.
    UNPLACED = 4  # The fields that were found mean nothing.
    TOO_DEEP = 8
    TOO_LONG = 16


def name_table(names: Sequence[str]) -> bytes:
    """The slots' names as the scanner takes them: each in lower case, after its length."""
    spellings = (name.lower().encode() for name in names)
    return b"".join(struct.pack("i", len(spelling)) + spelling for spelling in spellings)


class _Record:
    """Reads one record. Anything malformed leaves `scan`. Reading may run past `end`, but then no brace closes it."""

    def __init__(self, data: Span, start: Int, end: Int, scan: Block, doubts: Var[Int]) -> None:
        self.at, self._data, self._end, self._scan, self._doubts = Var(start), data, end, scan, doubts

    def doubt(self, doubt: Doubt, condition: Bool) -> None:
        self._doubts.value |= condition.as_int() * doubt

    def require(self, condition: Bool) -> None:
        self._scan.leave(~condition, likely=False)

    def ahead(self) -> Span:
        return peek(self._data, self.at.value)

    def next_mark(self) -> Int:
        """Steps over any whitespace, and the byte after it, which it returns."""
        self.at.value = skip_space(self._data, self.at.value, self._end) + 1
        self.require(self.at.value <= self._end)
        return self._data.byte(self.at.value - 1)

    def lead(self, is_first: Bool, names: Span, members: Block) -> tuple[Int, Bool]:
        """The slot that it names, and whether that is certain. Leaves `members` at the closing brace."""
        mark = self.next_mark()
        members.leave(~is_first & (mark == ord("}")))
        self.require(mark == select(is_first, Int.of(ord("{")), Int.of(ord(","))))
        mark = self.next_mark()
        members.leave(is_first & (mark == ord("}")))
        self.require(mark == ord('"'))
        start = self.at.value
        escaped = self._rest_of_string()
        slot = _find_name(self._data.part(start, self.at.value - 1 - start), names)
        self.require(self.next_mark() == ord(":"))
        self.at.value = skip_space(self._data, self.at.value, self._end)
        return slot.max(_UNDECLARED), ~escaped & (slot >= _UNDECLARED)

    def value(self) -> tuple[Int, Int, Int]:
        """Its form, start and length."""
        start, text = self.at.value, self.ahead()
        first, form, quotes = text.byte(0), Var(Int.of(Form.SCALAR)), Var(Int.of(0))
        with block() as found:
            with when(first == ord('"')):
                quotes.value = Int.of(1)
                length = text.matches(1, 32, any_of=b'"\\', below=ord(" ")).trailing_zeros().min(32)
                self.at.value = start + length + 2
                found.leave(text.byte(length + 1) == ord('"'), likely=True)
                self.at.value = start + length + 1
                escaped = self._rest_of_string()
                self.doubt(Doubt.ESCAPED, escaped)
                form.value = select(escaped, Int.of(Form.ESCAPED), form.value)
                found.leave()
            with when((first - ord("0")).below(10) | (first == ord("-"))):
                self._number(text)
                found.leave()
            for word, word_form in ((b"null", Form.NULL), (b"true", Form.SCALAR), (b"false", Form.SCALAR)):
                with when(text.load(0) & (1 << 8 * len(word)) - 1 == int.from_bytes(word, "little")):
                    self.at.value, form.value = start + len(word), Int.of(word_form)
                    found.leave()
            self.require(first | 0x20 == ord("{"))  # Or a square bracket.
            self.at.value, form.value = skip_nested(self._data, start, self._end), Int.of(Form.OTHER)
            self._doubts.value |= select(self.at.value < 0, Int.of(Doubt.TOO_DEEP), Int.of(Doubt.NESTED))
        self.require(self.at.value.below(self._end))
        return form.value, start + quotes.value, self.at.value - start - 2 * quotes.value

    def _rest_of_string(self) -> Bool:
        """Whether it has an escape."""
        result = _skip_string(self._data, self.at.value, self._end)
        self.at.value = result >> 1
        self.require(self.at.value <= self._end)
        return result & 1 != 0

    def _number(self, text: Span) -> None:
        digits = digit_bits(text, 64)
        at = Var((text.byte(0) == ord("-")).as_int())

        def skip_digits() -> Int:
            run = (~(digits >> at.value)).trailing_zeros()
            at.value += run
            self.require((run > 0) & (at.value < 62))  # A longer number is left to the library.
            return run

        leading_zero = text.byte(at.value) == ord("0")
        self.require((skip_digits() == 1) | ~leading_zero)
        with when(text.byte(at.value) == ord(".")):
            at.value += 1
            skip_digits()
        with when(text.byte(at.value) | 0x20 == ord("e"), likely=False):
            sign = text.byte(at.value + 1)
            at.value += ((sign == ord("+")) | (sign == ord("-"))).as_int() + 1
            skip_digits()
        self.at.value += at.value


def _scan(arguments: Arguments) -> Int:
    """Fills in the words of a Fields. The notes get TOTALS, then a DECLINED for each record, whose count it returns."""
    data, rows, names = arguments.span(), arguments.integer(), arguments.span()
    starts, ends = arguments.span(), arguments.span()
    words, notes = arguments.span(), arguments.span()
    words.fill()
    memories = Span.scratch(_MEMORY_BYTES * _LEADS_REMEMBERED)
    memories.fill()
    declined, all_ignored, text_bytes = Var(Int.of(0)), Var(Int.of(0)), Var(Int.of(0))
    with count(rows) as row, block() as taken:
        start, end, doubts, ignored = starts.get(row), ends.get(row), Var(Int.of(0)), Var(Int.of(0))
        with block() as judged:
            with block() as scan:
                record, place = _Record(data, start, end, scan, doubts), Var(Int.of(0))
                record.doubt(Doubt.TOO_LONG, end - start > RECORD_BYTES_MAX)
                record.require(doubts.value == 0)
                with loop() as members:
                    slot = _lead(record, place.value, names, memories, members)
                    form, value_start, length = record.value()
                    with either(slot == _UNDECLARED, likely=False) as (undeclared, declared):
                        with undeclared:
                            ignored.value += 1
                        with declared:
                            word = words.item(slot * rows + row, 8)
                            with when(word.get(0) != 0, likely=False):  # It is given twice.
                                record.doubt(Doubt.UNPLACED, TRUE)
                            word.set(0, field_word(form, value_start, length))
                            text_bytes.value += length
                    place.value += 1
                    members.repeat(record.at.value != end - 1)
                    record.require(data.byte(end - 1) == ord("}"))
                    record.at.value = end
                    members.leave()
                with when(record.at.value != end, likely=False):
                    record.require(skip_space(data, record.at.value, end) == end)
                judged.leave(doubts.value != 0, likely=False)
                all_ignored.value += ignored.value
                taken.leave()
            doubts.value |= Doubt.UNPLACED
        note = notes.part(TOTALS.size + DECLINED.size * declined.value, DECLINED.size)
        for index, number in enumerate((row, doubts.value, ignored.value)):
            note.set(index, number.signed(32))
        declined.value += 1
    notes.set(0, all_ignored.value)
    notes.set(1, text_bytes.value)
    return declined.value


def _lead(record: _Record, place: Int, names: Span, memories: Span, members: Block) -> Int:
    """Steps over a lead, and gives its slot."""
    start, text, slot = record.at.value, record.ahead(), Var(Int.of(_UNDECLARED))
    # Only the first lead opens with a brace, so only later ones may share a memory.
    memory = memories.item(place.min(_LEADS_REMEMBERED - 1), _MEMORY_BYTES)
    with block() as found:
        length = memory.load(_LEAD_BYTES, 32).unsigned(64)
        with when((length - 1).below(text.common_prefix(memory, _LEAD_BYTES)), likely=True):
            record.at.value, slot.value = start + length, memory.load(_LEAD_BYTES + 4, 32).signed(64)
            found.leave(text.byte(length) > ord(" "), likely=True)
            record.at.value = start
        slot.value, certain = record.lead(place == 0, names, members)
        record.doubt(Doubt.UNPLACED, ~certain)
        with when(certain):  # One that is too long never matches.
            memory.write(0, text.part(0, _LEAD_BYTES))
            memory.store(_LEAD_BYTES, (record.at.value - start).signed(32))
            memory.store(_LEAD_BYTES + 4, slot.value.signed(32))
    return slot.value


@routine
def skip_space(data: Span, start: Int, end: Int) -> Int:
    with count(end, start=start) as at:
        byte = data.byte(at)
        with when(~any_of(byte == space for space in b" \t\r\n")):
            give(at)
    return end


@routine
def _find_name(name: Span, names: Span) -> Int:
    """Its slot, or _UNDECLARED, or less than that if only Unicode's rules for letter case can tell."""
    at, slot, all_bits = Var(Int.of(0)), Var(Int.of(0)), Var(Int.of(0))
    with loop() as slots:
        slots.leave(at.value >= names.length)
        declared = names.part(at.value + 4, names.load(at.value, 32).unsigned(64))
        with block() as comparison:
            comparison.leave(declared.length != name.length)
            with count(name.length) as n:
                comparison.leave(lower_case(name.byte(n)) != declared.byte(n))
            give(slot.value)
        at.value += declared.length + 4
        slot.value += 1
    with count(name.length) as n:
        all_bits.value |= name.byte(n)
    return _UNDECLARED - (all_bits.value >> 7)


@routine
def _skip_string(data: Span, start: Int, end: Int) -> Int:
    """From inside a string: twice the place after it, plus one if it has an escape. Past `end` if it is malformed."""
    at, escaped = Var(start), Var(Int.of(0))
    with loop() as text:
        text.leave(at.value >= end)
        plain = peek(data, at.value).matches(0, 32, any_of=b'"\\', below=ord(" ")).trailing_zeros()
        at.value += plain.min(32)
        text.repeat(plain >= 32)
        ahead = peek(data, at.value).load(0, 32).unsigned(64)
        with when(ahead & 0xFF == ord('"')):
            give(2 * (at.value + 1) + escaped.value)
        with when(ahead & 0x80FF == ord("\\")):
            escaped.value = Int.of(1)
            at.value += 2
            text.repeat()
        length = _character_bytes(ahead)
        text.leave(length == 0)
        at.value += length
    return 2 * (end + 1)


def _character_bytes(ahead: Int) -> Int:
    """The length of the UTF-8 character beyond ASCII that four bytes start with, or 0 if they start with none."""
    first, pair = ahead & 0xFF, (ahead & 0xFF) << 8 | ahead >> 8 & 0xFF
    two = first.between(0xC2, 0xDF) & (ahead & 0xC000 == 0x8000)
    three = pair.between(0xE0A0, 0xEFBF) & ~pair.between(0xEDA0, 0xEDBF) & (ahead & 0xC0C000 == 0x808000)
    four = pair.between(0xF090, 0xF48F) & (ahead & 0xC0C0C000 == 0x80808000)
    return 2 * two.as_int() + 3 * three.as_int() + 4 * four.as_int()


@routine
def skip_nested(data: Span, start: Int, end: Int) -> Int:
    """The place after the matching bracket, or `end` if there is none, or -1 if it is too deep."""
    at, depth = Var(start), Var(Int.of(1))
    with loop() as text:
        text.leave(at.value >= end)
        byte = data.byte(at.value)
        at.value += 1
        with when(byte == ord('"')):
            at.value = _skip_string(data, at.value, end) >> 1
        depth.value += (byte | 0x20 == ord("{")).as_int() - (byte | 0x20 == ord("}")).as_int()
        with when((depth.value == 1) | (depth.value > NESTING_MAX)):
            give(select(depth.value == 1, at.value, Int.of(-1)))
    return end


SCAN = Kernel(_scan)
