"""What the binary formats share: machine code rewrites their records as JSON, which is the quickest way to the fields.

So names, nesting, lists and UTF-8 are judged in one place. A float leaves a gap, which Arrow fills with its shortest
digits. What fits no column becomes a list that says what it was.
"""

from collections.abc import Callable
from enum import IntEnum
from struct import Struct

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.encode_row import ESCAPE_BYTES_MAX, JSON_ESCAPES, STRIDE, Line
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Refusal
from postline.adapters.formats.payloads import bounds
from postline.views.events import Code
from postline.views.functions.spelling import spell
from postline.views.plan.types import BIGINT, DATE, DAY_MAX, DAY_MIN, HUGEINT, TIMESTAMP, Type
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.datum import Datum
from postline.views.staging import Arguments, Block, Bool, Int, Kernel, Span, Var, block, count, give, select, when

_FAULTED = Struct("3q")  # A row, its Fault, and a number that says more.
_VALUE_BYTES_MAX = 192  # Of anything but text, with its punctuation.
_GAP_BYTES = 32
_OUT_OF_ROOM = -1


class Fault(IntEnum):
    CUT_SHORT = 0
    MALFORMED = 1
    TRAILING = 2
    TOO_LONG = 3
    TOO_DEEP = 4
    NOT_A_RECORD = 5
    UNKNOWN_SCHEMA = 6


Faults = list[tuple[int, int, int]]


def refusal_of(fault: int, at: int, what: str, cure: str) -> Refusal:
    if fault in (Fault.TOO_LONG, Fault.TOO_DEEP):
        return Refusal.too_long() if fault == Fault.TOO_LONG else Refusal.too_deep()
    why = ("it is cut short", f"it is malformed before byte {at}", f"more follows at byte {at}", "it starts wrongly")
    return Refusal(Code.UNREADABLE, f"the record is not one whole {what}: {why[min(fault, len(why) - 1)]}{cure}")


class Transcript:
    """Reads one record and writes its JSON. `room` must come before each value."""

    def __init__(self, data: Span, start: Int, end: Int, out: Span, line: Line, gaps: "_Gaps", faulty: Block) -> None:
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
            give(_OUT_OF_ROOM)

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
        self.line.literal(b" " * _GAP_BYTES)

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


class _Gaps:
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


def _fill_gaps(arguments: Arguments) -> None:
    floats, texts, places, out = arguments.integer(), Array(arguments.packed()), arguments.span(), arguments.span()
    with count(floats) as n:
        (start, length), gap = texts.extent(n), out.part(places.get(n), _GAP_BYTES)
        gap.write(1, texts.data.part(start, length))
        with when(texts.data.byte(start + length - 1) > ord("9")):  # JSON has no number for inf or nan.
            gap.set_byte(0, ord('"'))
            gap.set_byte(length + 1, ord('"'))


_FILL_GAPS = Kernel(_fill_gaps)


class Transcoder:
    def __init__(self, transcribe: Callable[[Transcript, Span], None]) -> None:
        """`transcribe` is staged. It gets a record, and the plan that each call passes."""
        self._transcribe, self.kernel = transcribe, Kernel(self._run)

    def _run(self, arguments: Arguments) -> Int:
        rows, plan = arguments.integer(), arguments.span()
        data, starts, ends, out, offsets, notes, faults = (arguments.span() for _ in range(7))
        line, gaps, faulted = Line(out, out), _Gaps(notes), Var(Int.of(0))
        is_run = ends.length == 0
        offsets.set(0, Int.of(0))
        with count(rows) as row:
            first, counts = line.at.value, gaps.counts
            with block() as done:
                with block() as faulty:
                    end = Var(data.length.min(starts.get(row) + RECORD_BYTES_MAX))
                    with when(~is_run, likely=True):
                        end.value = ends.get(row)
                    record = Transcript(data, starts.get(row), end.value, out, line, gaps, faulty)
                    record.room()
                    record.refuse(record.end - record.start > RECORD_BYTES_MAX, Fault.TOO_LONG)
                    self._transcribe(record, plan)
                    with when(is_run, likely=False):
                        starts.set(row + 1, record.at.value)
                        done.leave()
                    record.refuse(record.at.value != record.end, Fault.TRAILING)
                    done.leave()
                for index, number in enumerate((row, record.fault.value, record.detail.value)):
                    faults.item(faulted.value, _FAULTED.size).set(index, number)
                with when(is_run):
                    give(1)
                line.at.value, faulted.value = first, faulted.value + 1
                gaps.rewind(counts)
                line.literal(b"{}")
            offsets.set(row + 1, line.at.value)
        return faulted.value

    def __call__(self, messages: Messages, plan: pa.Buffer | None = None) -> tuple[Messages, Faults]:
        """The JSON, in which a record with a fault is an empty object."""
        return self._call(len(messages), plan, messages.data, *bounds(messages))

    def cut(self, data: pa.Buffer, rows: int, plan: pa.Buffer) -> pa.Array | None:
        """The offsets of so many records that lie end to end, or None unless they are whole and fill the data."""
        starts = pa.py_buffer(bytearray(8 * (rows + 1)))
        offsets = pa.Array.from_buffers(pa.int64(), rows + 1, [None, starts])
        return None if self._call(rows, plan, data, starts, None)[1] or offsets[-1].as_py() != data.size else offsets

    def _call(
        self, rows: int, plan: pa.Buffer | None, data: pa.Buffer, starts: pa.Buffer, ends: pa.Buffer | None
    ) -> tuple[Messages, Faults]:
        """With no ends, each record starts where the last one stopped, and a fault ends the run."""
        size = 4096 + 128 * rows + 4 * min(data.size, 1024 * rows)
        offsets, faults = pa.allocate_buffer(8 * (rows + 1)), pa.allocate_buffer(_FAULTED.size * rows)
        while True:
            capacity = size // _GAP_BYTES + 1
            out, gaps = pa.allocate_buffer(size), pa.allocate_buffer(32 * (capacity + 1))
            faulted = self.kernel(rows, plan, data, starts, ends, out, offsets, gaps, faults)
            if faulted != _OUT_OF_ROOM:
                break
            size *= 4
        for width, floats in enumerate(memoryview(gaps).cast("q")[:2]):
            if floats:
                places, kind = gaps.slice(32 + 16 * capacity * width), pa.float32() if width else pa.float64()
                texts = pa.Array.from_buffers(kind, floats, [None, places.slice(8 * capacity)]).cast(pa.string())
                _FILL_GAPS(floats, pack_arrays([texts]), places, out)
        places = (pa.Array.from_buffers(pa.int64(), rows, [None, offsets], offset=n) for n in (0, 1))
        found = list(_FAULTED.iter_unpack(faults.slice(0, _FAULTED.size * faulted))) if faulted else []
        return Messages(out, *places), found
