"""Staged code that reads one binary record and writes its values as JSON.

A float leaves a gap, for Arrow to fill with its shortest digits. What fits no column becomes a list that says what it
was.
"""

from enum import IntEnum

from postline.adapters.formats.encode_row import ESCAPE_BYTES_MAX, JSON_ESCAPES, STRIDE, Line
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.views.functions.spelling import spell
from postline.views.plan.types import BIGINT, DATE, DAY_MAX, DAY_MIN, HUGEINT, TIMESTAMP, Type
from postline.views.runtime.datum import Datum
from postline.views.staging import Block, Bool, Int, Span, Var, block, count, give, select, when

_VALUE_BYTES_MAX = 192  # Of anything but text, with its punctuation.
GAP_BYTES = 32
OUT_OF_ROOM = -1


class Fault(IntEnum):
    CUT_SHORT = 0
    MALFORMED = 1
    TRAILING = 2
    TOO_LONG = 3
    TOO_DEEP = 4
    NOT_A_RECORD = 5
    UNKNOWN_SCHEMA = 6


class Transcript:
    """Reads one record and writes its JSON. `room` must come before each value."""

    def __init__(self, data: Span, start: Int, end: Int, out: Span, line: Line, gaps: "Gaps", faulty: Block) -> None:
        self.data, self.start, self.end, self.at, self.line = data, start, end, Var(start), line
        self._out, self._first, self._gaps, self._faulty = out, line.at.value, gaps, faulty
        self.fault, self.detail = Var(Int.of(0)), Var(Int.of(0))

    def refuse(self, condition: Bool, fault: Fault, detail: Int | None = None) -> None:
        with when(condition, likely=False):
            self.fault.value, self.detail.value = (
                Int.of(fault),
                self.at.value - self.start if detail is None else detail,
            )
            self._faulty.leave()

    def take(self, length: Int | int) -> Int:
        """Step over so many bytes, and give their place."""
        at = self.at.value
        self.refuse((self.end - at).below(length), Fault.CUT_SHORT)
        self.at.value = at + length
        return at

    def big_endian(self, length: Int) -> Int:
        """An unsigned number of up to 8 bytes."""
        at, number = self.take(length), Var(Int.of(0))
        with count(at + length, start=at) as n:
            number.value = number.value << 8 | self.data.byte(n)
        return number.value

    def room(self, length: Int | int = 0) -> None:
        self.refuse(self.line.at.value - self._first > RECORD_BYTES_MAX, Fault.TOO_LONG)
        with when(self.line.at.value + length + _VALUE_BYTES_MAX > self._out.length, likely=False):
            give(OUT_OF_ROOM)

    def mark(self, byte: Int | int) -> None:
        self.line.room(1).set_byte(0, byte)
        self.line.at.value += 1

    def close(self, bracket: Int | int) -> None:
        """In place of the comma that follows the last item."""
        self.line.at.value -= (self._out.byte(self.line.at.value - 1) == ord(",")).as_int()
        self.mark(bracket)

    def copy(self, source: Span, start: Int, length: Int) -> None:
        """`source` has STRIDE bytes to spare."""
        self.room(length)
        with count(length, step=STRIDE) as n:
            self._out.write(self.line.at.value + n, source.part(start + n, STRIDE))
        self.line.at.value += length

    def text(self, length: Int) -> None:
        start = self.take(length)
        self.room(length * ESCAPE_BYTES_MAX)
        self.mark(ord('"'))
        self.line.text(self.data, start, length, JSON_ESCAPES)
        self.mark(ord('"'))

    def misfit(self, what: str) -> None:
        self.line.literal(f'["<{what}>"]'.encode())

    def truth(self, value: Bool) -> None:
        self.line.room(8).store(
            0, select(value, *(Int.of(int.from_bytes(word, "little")) for word in (b"true", b"false")))
        )
        self.line.at.value += 5 - value.as_int()

    def integer(self, number: Int) -> None:
        self._spell(BIGINT if number.bits == 64 else HUGEINT, number)

    def _spell(self, kind: Type, number: Int) -> None:
        self.line.at.value += spell(Datum(kind, (number,)), self._out.rest(self.line.at.value))

    def decimal(self, unscaled: Int, scale: Int) -> None:
        """Of 128 bits. An odd scale becomes an exponent."""
        digits = Span.scratch(64)
        length, sign = spell(Datum(HUGEINT, (unscaled,)), digits), (unscaled < 0).as_int()
        is_usual = scale.between(1, 38)
        point = select(is_usual, (length - scale).max(sign), length)
        self.copy(digits, Int.of(0), point)
        with when(is_usual):
            with when(point == sign):
                self.mark(ord("0"))
            self.mark(ord("."))
            with count(scale - (length - point)):
                self.mark(ord("0"))
            self.copy(digits, point, length - point)
        with when(~scale.between(0, 38)):
            self.mark(ord("e"))
            self.integer(-scale)

    def float(self, bits: Int, is_single: Bool) -> None:
        self._gaps.add(self.line.at.value, bits, is_single)
        self.line.literal(b" " * GAP_BYTES)

    def date(self, days: Int) -> None:
        with block() as done:
            self._unless_in_calendar(days, done)
            self.mark(ord('"'))
            self._spell(DATE, days)
            self.mark(ord('"'))

    def instant(self, seconds: Int, nanos: Int) -> None:
        with block() as done:
            self._unless_in_calendar(seconds.floored(86_400)[0], done)
            micros, finer = nanos.divided(1000)
            self.mark(ord('"'))
            self._spell(TIMESTAMP, seconds * 1_000_000 + micros)
            with when(finer != 0, likely=False):  # Spelled in full, so that the conversion refuses it.
                point = self.line.at.value - select(micros == 0, Int.of(len("Z")), Int.of(len(".000000Z")))
                self.line.at.value = point
                self.integer(nanos + 10**9)
                self._out.set_byte(point, ord("."))
                self.mark(ord("Z"))
            self.mark(ord('"'))

    def _unless_in_calendar(self, days: Int, done: Block) -> None:
        with when(~days.between(DAY_MIN, DAY_MAX), likely=False):
            self.misfit("outside the years 1 to 9999")
            done.leave()


class Gaps:
    """The floats of both widths. Each has a count, then its places, and its bits in a column of their own."""

    def __init__(self, notes: Span) -> None:
        self._notes, self._capacity = notes, (notes.length >> 5) - 1
        self.rewind((Int.of(0), Int.of(0)))

    @property
    def counts(self) -> tuple[Int, Int]:
        return self._notes.get(0), self._notes.get(1)

    def rewind(self, counts: tuple[Int, Int]) -> None:
        for width, number in enumerate(counts):
            self._notes.set(width, number)

    def add(self, place: Int, bits: Int, is_single: Bool) -> None:
        index, places = (
            self._notes.get(is_single.as_int()),
            self._notes.rest(32 + 16 * self._capacity * is_single.as_int()),
        )
        self._notes.set(is_single.as_int(), index + 1)
        places.set(index, place)
        places.rest(8 * self._capacity).store(index * (8 - 4 * is_single.as_int()), bits)
