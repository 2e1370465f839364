"""Machine code that follows a plan. It serves all schemas, whose plans lie end to end, each after an ENTRY."""

import struct

from postline.adapters.formats.avro.plan import STEP, VARIABLE, Act
from postline.adapters.formats.fields import NESTING_MAX
from postline.adapters.formats.transcoding import Transcoder
from postline.adapters.formats.transcript import Fault, Transcript
from postline.views.staging import Block, Int, Span, Var, block, count, loop, select, when

ENTRY = struct.Struct("2q")  # The id of a schema, and the length of its plan.
BARE = -1  # The id of a plan for messages that have no header.
EMPTY_ITEMS_MAX = 1024  # An item may take no bytes, so the record's length alone does not bound their count.


def _plan(record: Transcript, plans: Span) -> Span:
    at = Var(Int.of(0))
    with block() as found:
        with when(plans.length > 0):
            found.leave(plans.get(0) == BARE)
        record.refuse(record.data.byte(record.take(1)) != 0, Fault.NOT_A_RECORD)
        number = record.big_endian(Int.of(4))
        with loop():
            record.refuse(at.value == plans.length, Fault.UNKNOWN_SCHEMA, number)
            found.leave(plans.load(at.value) == number)
            at.value += ENTRY.size + plans.load(at.value + 8)
    return plans.part(at.value + ENTRY.size, plans.load(at.value + 8))


def _long(record: Transcript) -> Int:
    bits, shift = Var(Int.of(0)), Var(Int.of(0))
    with loop() as digits:
        byte = record.data.byte(record.take(1))
        record.refuse((shift.value == 63) & (byte > 1), Fault.MALFORMED)
        bits.value |= (byte & 0x7F) << shift.value
        digits.leave(byte < 0x80, likely=True)
        shift.value += 7
    return bits.value >> 1 ^ -(bits.value & 1)


class _Reader:
    """The stack holds where each named type returns to, and how many items are left in each open block."""

    def __init__(self, record: Transcript, plans: Span) -> None:
        self._record, self._plan, self._next = record, _plan(record, plans), Var(Int.of(0))
        self._stack, self._depth = Span.scratch(8 * (NESTING_MAX + 1)), Var(Int.of(0))
        self._items_left = Var(record.end - record.start + EMPTY_ITEMS_MAX)

    def run(self) -> None:
        with loop() as steps:
            step = self._plan.item(self._next.value, STEP.size)
            act, first, second, text_start, text_length = map(step.get, range(5))
            self._next.value += 1
            self._record.copy(self._plan, text_start, text_length)
            self._move(act, first, second, steps)
            self._write_value(act, first, second, steps)

    def _push(self, number: Int) -> None:
        self._record.refuse(self._depth.value > NESTING_MAX, Fault.TOO_DEEP)
        self._stack.set(self._depth.value, number)
        self._depth.value += 1

    def _move(self, act: Int, first: Int, second: Int, steps: Block) -> None:
        record, depth = self._record, self._depth
        with when(act == Act.CHOOSE):
            index = _long(record)
            record.refuse(~index.below(first), Fault.MALFORMED)
            self._next.value = self._plan.item(self._next.value + index, STEP.size).get(1)
            steps.repeat()
        with when(act == Act.JUMP):
            self._next.value = first
            steps.repeat()
        with when((act == Act.CALL) | (act == Act.OPEN)):
            self._push(select(act == Act.CALL, self._next.value, Int.of(0)))
            self._next.value = select(act == Act.CALL, first, self._next.value)
            steps.repeat()
        with when(act == Act.RETURN):
            steps.leave(depth.value == 0)
            depth.value -= 1
            self._next.value = self._stack.get(depth.value)
            steps.repeat()
        with when(act == Act.NEXT):
            left = Var(self._stack.get(depth.value - 1))
            with when(left.value == 0):
                left.value = _long(record)
                with when(left.value < 0):
                    _long(record)  # The block's size.
                    left.value = -left.value
                record.refuse(self._items_left.value.below(left.value), Fault.CUT_SHORT)
                self._items_left.value -= left.value
            self._stack.set(depth.value - 1, left.value - 1)
            steps.repeat(left.value != 0)
            record.close(second)
            self._next.value, depth.value = first, depth.value - 1
            steps.repeat()

    def _write_value(self, act: Int, first: Int, second: Int, steps: Block) -> None:
        record = self._record
        with when(act == Act.BOOLEAN):
            byte = record.data.byte(record.take(1))
            record.refuse(byte > 1, Fault.MALFORMED)
            record.truth(byte != 0)
            steps.repeat()
        with when(act == Act.FLOAT):
            bits = Span.scratch(8)
            bits.write(0, record.data.part(record.take(first), first))
            record.float(bits.get(0), first == 4)
            steps.repeat()
        number, scale = Var(first), Var(second)
        with when(act == Act.SCALED_DECIMAL):
            scale.value = _long(record)
        with when(((act != Act.BYTES) & (act != Act.DECIMAL)) | (first == VARIABLE)):
            number.value = _long(record)
        with when(act == Act.TEXT):
            record.text(number.value)
            steps.repeat()
        with when(act == Act.INTEGER):
            record.integer(number.value)
            steps.repeat()
        with when(act == Act.INSTANT):
            for ticks in (10**3, 10**6, 10**9):
                with when(first == ticks):
                    number.value, rest = number.value.floored(ticks)
                    scale.value = rest * (10**9 // ticks)
            record.instant(number.value, scale.value)
            steps.repeat()
        with when(act == Act.DATE):
            record.date(number.value)
            steps.repeat()
        start, unscaled = record.take(number.value), Var(Int.of(0, 128))
        with when(act == Act.BYTES):
            record.misfit("bytes")
            steps.repeat()
        record.refuse(number.value == 0, Fault.MALFORMED)
        unscaled.value = -(record.data.byte(start) >> 7).unsigned(128)
        with count(record.at.value, start=start) as n:
            with when(unscaled.value.signed(120).signed(128) != unscaled.value, likely=False):
                record.misfit("a decimal of over 38 digits")
                steps.repeat()
            unscaled.value = unscaled.value << 8 | record.data.byte(n).unsigned(128)
        record.decimal(unscaled.value, scale.value)


TRANSCODE = Transcoder(lambda record, plans: _Reader(record, plans).run())
