"""Splits JSON Lines into messages, without copying them."""

import codecs

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.peek import PEEK_BYTES, peek
from postline.views.staging import Arguments, Int, Kernel, Span, Var, any_of, loop, select, when

_USUAL_LINE_BYTES_MIN = 32


def split_lines(data: bytes | pa.Buffer) -> tuple[Messages, pa.Array]:
    """The lines that are not blank, less their line ends and any byte order mark, and their numbers from 1."""
    buffer = pa.py_buffer(data) if isinstance(data, bytes) else data
    capacity = buffer.size // _USUAL_LINE_BYTES_MIN + 1
    while True:
        columns = [pa.allocate_buffer(8 * capacity) for _ in range(3)]
        lines = _SPLIT(buffer, *columns)
        if lines <= capacity:
            starts, ends, numbers = (pa.Array.from_buffers(pa.int64(), lines, [None, each]) for each in columns)
            return Messages(buffer, starts, ends), numbers
        capacity = lines


def _split(arguments: Arguments) -> Int:
    """Returns how many lines there are, even if it had no room for them all."""
    data, starts, ends, numbers = (arguments.span() for _ in range(4))
    at, number, found = Var(Int.of(0)), Var(Int.of(1)), Var(Int.of(0))
    with loop() as lines:
        lines.leave(at.value >= data.length)
        marked = peek(data, at.value).load(0) & 0xFFFFFF == int.from_bytes(codecs.BOM_UTF8, "little")
        start, end = select(marked, at.value + len(codecs.BOM_UTF8), at.value), _line_end(data, at.value)
        with when(_skip_blanks(data, start, end) < end):
            with when(starts.holds(8 * found.value, 8)):
                starts.set(found.value, start)
                ends.set(found.value, end - (data.byte(end - 1) == ord("\r")).as_int())
                numbers.set(found.value, number.value)
            found.value += 1
        number.value += 1
        at.value = end + 1
    return found.value


def _line_end(data: Span, start: Int) -> Int:
    at = Var(start)
    with loop() as search:
        breaks = peek(data, at.value).matches(0, PEEK_BYTES, any_of=b"\n")
        with when(breaks != 0):
            at.value += breaks.trailing_zeros()
            search.leave()
        at.value += PEEK_BYTES
        search.leave(at.value >= data.length)
    return at.value.min(data.length)


def _skip_blanks(data: Span, start: Int, end: Int) -> Int:
    at = Var(start)
    with loop() as blanks:
        blanks.leave(at.value >= end)
        byte = data.byte(at.value)
        blanks.leave(~any_of(byte == blank for blank in b" \t\r"), likely=True)
        at.value += 1
    return at.value


_SPLIT = Kernel(_split)
