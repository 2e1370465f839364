"""Finds the fields of JSON objects, in machine code that is compiled once and serves every input.

It declines any record that it cannot vouch for, so that a JSON library can judge that one.

A lead is what comes before a value: a brace or comma, the name and the colon. Records of a feed tend to have the same
leads, so each is first compared with the one that the last record had in that place.
"""

import struct
from collections.abc import Mapping

from postline.adapters.formats.fields import FORM_MASK, RECORD_BYTES_MAX, Form, field_extent, field_word
from postline.adapters.formats.json_syntax import Cursor, skip_space
from postline.views.functions.scalars import lower_case
from postline.views.staging import (
    Arguments,
    Block,
    Bool,
    Int,
    Kernel,
    Span,
    Var,
    block,
    count,
    either,
    give,
    loop,
    routine,
    select,
    when,
)

TOTALS = struct.Struct("3q")  # The ignored fields of the records taken, the length of all fields, and any escapes.

_LEAD_BYTES = 32
_MEMORY_BYTES = _LEAD_BYTES + 8  # A lead, its length and its slot.
_LEADS_REMEMBERED = 256
_UNDECLARED = -1


def name_table(slots: Mapping[str, int]) -> bytes:
    """Names in lower case, as the scanner takes them: each after its length and its slot."""
    return b"".join(struct.pack("2i", len(name.encode()), slot) + name.encode() for name, slot in slots.items())


def _scan(arguments: Arguments) -> Int:
    """Fills in the words of a Fields. The notes get TOTALS, then each declined row, and it returns their count.

    Without `ends`, the `starts` are the words of a slot, and the objects that it holds are scanned.
    """
    data, rows, names = arguments.span(), arguments.integer(), arguments.span()
    starts, ends = arguments.span(), arguments.span()
    words, notes = arguments.span(), arguments.span()
    is_nested = ends.length == 0
    with when(~is_nested):
        words.fill()
    memories = Span.scratch(_MEMORY_BYTES * _LEADS_REMEMBERED)
    memories.fill()
    declined, all_ignored, text_bytes, escapes = (Var(Int.of(0)) for _ in range(4))
    with count(rows) as row, block() as taken:
        with block() as scan:
            start, stop = Var(starts.get(row)), Var(Int.of(0))
            with either(is_nested, likely=False) as (nested, whole):
                with nested:
                    form, (start.value, length) = start.value & FORM_MASK, field_extent(start.value)
                    with when(form == Form.NULL):
                        _set_null(names, words, rows, row)
                    taken.leave(form <= Form.NULL)
                    scan.leave(form != Form.OTHER)
                    stop.value = start.value + length
                with whole:
                    stop.value = ends.get(row)
            end = stop.value
            record, place, ignored = Cursor(data, start.value, end, scan), Var(Int.of(0)), Var(Int.of(0))
            record.require(end - start.value <= RECORD_BYTES_MAX)
            with loop() as members:
                slot = _lead(record, place.value, names, memories, members)
                form, value_start, length = record.value()
                with either(slot == _UNDECLARED, likely=False) as (undeclared, declared):
                    with undeclared:
                        ignored.value += 1
                    with declared:
                        word = words.item(slot * rows + row, 8)
                        record.require(word.get(0) == 0)  # Or it is given twice.
                        word.set(0, field_word(form, value_start, length))
                        text_bytes.value += length
                        escapes.value |= (form == Form.ESCAPED).as_int()
                place.value += 1
                members.repeat(record.at.value != end - 1)
                record.require(data.byte(end - 1) == ord("}"))
                record.at.value = end
                members.leave()
            with when(record.at.value != end, likely=False):
                record.require(skip_space(data, record.at.value, end) == end)
            all_ignored.value += ignored.value
            taken.leave()
        notes.rest(TOTALS.size).set(declined.value, row)
        declined.value += 1
    for index, total in enumerate((all_ignored, text_bytes, escapes)):
        notes.set(index, total.value)
    return declined.value


def _lead(record: Cursor, place: Int, names: Span, memories: Span, members: Block) -> Int:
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
        slot.value = _new_lead(record, place == 0, names, members)
        memory.write(0, text.part(0, _LEAD_BYTES))  # One that is too long never matches.
        memory.store(_LEAD_BYTES, (record.at.value - start).signed(32))
        memory.store(_LEAD_BYTES + 4, slot.value.signed(32))
    return slot.value


def _new_lead(record: Cursor, is_first: Bool, names: Span, members: Block) -> Int:
    """Leaves `members` at the closing brace."""
    mark = record.next_mark()
    members.leave(~is_first & (mark == ord("}")))
    record.require(mark == select(is_first, Int.of(ord("{")), Int.of(ord(","))))
    mark = record.next_mark()
    members.leave(is_first & (mark == ord("}")))
    record.require(mark == ord('"'))
    start = record.at.value
    record.require(~record.rest_of_string())
    slot = _find_name(record.data.part(start, record.at.value - 1 - start), names)
    record.require((slot >= _UNDECLARED) & (record.next_mark() == ord(":")))
    record.skip_space()
    return slot


def _next_name(names: Span, at: Var[Int], listing: Block) -> tuple[Span, Int]:
    listing.leave(at.value >= names.length)
    name, slot = names.part(at.value + 8, names.load(at.value, 32).unsigned(64)), names.load(at.value + 4, 32)
    at.value += name.length + 8
    return name, slot.unsigned(64)


def _set_null(names: Span, words: Span, rows: Int, row: Int) -> None:
    at = Var(Int.of(0))
    with loop() as listing:
        word = words.item(_next_name(names, at, listing)[1] * rows + row, 8)
        word.set(0, word.get(0).max(Form.NULL))


@routine
def _find_name(name: Span, names: Span) -> Int:
    """Its slot, or _UNDECLARED, or less than that if only Unicode's rules for letter case can tell."""
    at, all_bits = Var(Int.of(0)), Var(Int.of(0))
    with loop() as listing:
        declared, slot = _next_name(names, at, listing)
        listing.repeat(declared.length != name.length)
        with count(name.length) as n:
            listing.repeat(lower_case(name.byte(n)) != declared.byte(n))
        give(slot)
    with count(name.length) as n:
        all_bits.value |= name.byte(n)
    return _UNDECLARED - (all_bits.value >> 7)


SCAN = Kernel(_scan)
