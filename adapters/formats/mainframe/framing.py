"""Cuts bytes into records: of one length, at line ends, or by the descriptor word (RDW) that each starts with."""

import codecs
import struct
from functools import partial
from typing import Literal

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.payloads import bounds
from postline.adapters.formats.peek import PEEK_BYTES, peek
from postline.views.staging import Arguments, Int, Kernel, Span, Var, any_of, count, loop, select, when

Framing = Literal["fixed", "lines", "rdw"]
DESCRIPTOR_BYTES = 4

_START = pa.py_buffer(bytes(8))
_LINE_ENDS = {False: b"\r\n\x1a", True: b"\r\x15\x25"}  # By whether it is EBCDIC. DOS ends a file with 1A.
_BLANKS = {False: b" \t", True: b"\x40\x05"}


def described_length(record: Span) -> Int:
    """What the descriptor word says, itself included, or -1 if these bytes do not start with one."""
    word = peek(record, Int.of(0)).load(0, 32).unsigned(64)
    length = (word & 0xFF) << 8 | word >> 8 & 0xFF
    return select((word >> 16 == 0) & (length >= DESCRIPTOR_BYTES), length, Int.of(-1))


class Cutter:
    def __init__(self, framing: Framing, record_bytes: int, *, is_ebcdic: bool) -> None:
        self._record_bytes = record_bytes
        self.kernel = _KERNELS[framing, is_ebcdic and framing == "lines"]

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        """What is left over at the end of a payload is a record too, which decoding will judge."""
        given = payloads.data, len(payloads), *bounds(payloads)
        records, origins, _ = self._cut(*given, is_whole=True)
        return records, _numbers(origins, len(records))

    def cut(self, data: bytes, *, is_whole: bool) -> tuple[Messages, int]:
        """The records at the start of some bytes, and where the last ends, with its line end."""
        records, _, taken = self._cut(pa.py_buffer(data), 1, _START, struct.pack("q", len(data)), is_whole=is_whole)
        return records, taken

    def _cut(
        self, data: pa.Buffer, payloads: int, firsts: pa.Buffer, lasts: pa.Buffer, *, is_whole: bool
    ) -> tuple[Messages, pa.Buffer, int]:
        given = data, payloads, firsts, lasts, self._record_bytes
        capacity, reached = data.size // max(self._record_bytes, 16) + payloads, pa.allocate_buffer(8)
        while True:
            columns = [pa.allocate_buffer(8 * capacity) for _ in range(3)]
            found = self.kernel(*given, is_whole, *columns, reached)
            if found <= capacity:
                starts, ends, origins = columns
                records = Messages(data, _numbers(starts, found), _numbers(ends, found))
                return records, origins, memoryview(reached).cast("q")[0]
            capacity = found


def _numbers(buffer: pa.Buffer, length: int) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), length, [None, buffer], 0)


def _cut(framing: Framing, is_ebcdic: bool, arguments: Arguments) -> Int:
    """Returns how many records there are, even if it had no room for them all."""
    data, payloads, firsts, lasts = arguments.span(), arguments.integer(), arguments.span(), arguments.span()
    record_bytes, is_whole = arguments.integer(), arguments.integer() != 0
    starts, ends, origins, reached = (arguments.span() for _ in range(4))
    found, at = Var(Int.of(0)), Var(Int.of(0))
    with count(payloads) as payload:
        at.value = firsts.get(payload)
        with loop() as records:
            rest = data.part(at.value, lasts.get(payload) - at.value)
            records.leave(rest.length == 0)
            if framing == "lines":
                start, end, length = _line(rest, is_ebcdic)
            else:
                length = record_bytes if framing == "fixed" else described_length(rest)
                length = select(length < 0, rest.length + 1, length)
                start, end = Int.of(0), length.min(rest.length)
            records.leave((length > rest.length) & ~is_whole)
            with when(start < end):
                with when(starts.holds(8 * found.value, 8)):
                    for column, number in ((starts, at.value + start), (ends, at.value + end), (origins, payload)):
                        column.set(found.value, number)
                found.value += 1
            at.value += length.min(rest.length)
    reached.set(0, at.value)
    return found.value


def _line(rest: Span, is_ebcdic: bool) -> tuple[Int, Int, Int]:
    """Where its record starts and ends, and its length with a line end, whether or not it has one. Blanks are none."""
    at = Var(Int.of(0))
    with loop() as search:
        breaks = peek(rest, at.value).matches(0, PEEK_BYTES, any_of=_LINE_ENDS[is_ebcdic])
        at.value += breaks.trailing_zeros()
        search.leave((breaks != 0) | (at.value >= rest.length))
    stop = at.value.min(rest.length)
    is_marked = peek(rest, Int.of(0)).load(0) & 0xFFFFFF == int.from_bytes(codecs.BOM_UTF8, "little")
    start = at.value = is_marked.as_int() * len(codecs.BOM_UTF8)
    with loop() as blanks:
        blanks.leave(at.value >= stop)
        blanks.leave(~any_of(rest.byte(at.value) == blank for blank in _BLANKS[is_ebcdic]))
        at.value += 1
    return start, select(at.value < stop, stop, start), stop + 1


_KINDS: list[tuple[Framing, bool]] = [("fixed", False), ("rdw", False), ("lines", False), ("lines", True)]
_KERNELS = {kind: Kernel(partial(_cut, *kind)) for kind in _KINDS}
