"""Splits JSON Lines and JSON arrays into messages, without copying them."""

import codecs
from collections.abc import Callable

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.json_syntax import skip_nested, skip_space, skip_string
from postline.adapters.formats.payloads import Pieces, pieces, splitter
from postline.adapters.formats.peek import PEEK_BYTES, peek
from postline.views.staging import Arguments, Int, Kernel, Span, Var, block, loop, select, when


def split_lines(data: bytes | pa.Buffer) -> tuple[Messages, pa.Array]:
    """The lines that are not blank, less their line ends and any byte order mark, and their numbers from 1."""
    return pieces(_SPLIT, pa.py_buffer(data) if isinstance(data, bytes) else data)


def count_lines(block: bytes | pa.Buffer, messages: Messages, numbers: pa.Array) -> int:
    """The line ends in a block, of which splitting it has counted nearly all."""
    if not len(messages):
        return bytes(block).count(b"\n")
    return int(numbers[-1].as_py()) - 1 + bytes(block[messages.ends[-1].as_py() :]).count(b"\n")


def _split(arguments: Arguments) -> Int:
    data, lines = arguments.span(), Pieces.of(arguments)
    _each_line(data, Int.of(0), data.length, lines.add)
    return lines.found.value


def _each_line(data: Span, first: Int, stop: Int, add: Callable[[Int, Int, Int], None]) -> None:
    at, number = Var(first), Var(Int.of(1))
    with loop() as lines:
        lines.leave(at.value >= stop)
        start, end = _after_mark(data, at.value, stop), _line_end(data, at.value, stop)
        with when(skip_space(data, start, end) < end):
            add(start, end - (data.byte(end - 1) == ord("\r")).as_int(), number.value)
        number.value += 1
        at.value = end + 1


def _after_mark(data: Span, at: Int, stop: Int) -> Int:
    marked = peek(data, at).load(0) & 0xFFFFFF == int.from_bytes(codecs.BOM_UTF8, "little")
    return select(marked & (at + len(codecs.BOM_UTF8) <= stop), at + len(codecs.BOM_UTF8), at)


def _line_end(data: Span, start: Int, stop: Int) -> Int:
    at = Var(start)
    with loop() as search:
        breaks = peek(data, at.value).matches(0, PEEK_BYTES, any_of=b"\n")
        with when(breaks != 0):
            at.value += breaks.trailing_zeros()
            search.leave()
        at.value += PEEK_BYTES
        search.leave(at.value >= stop)
    return at.value.min(stop)


def _cut(data: Span, start: Int, stop: Int, add: Callable[[Int, Int], None]) -> None:
    """A payload is JSON Lines, unless all of it is one array, or one object that is spread over lines."""
    first = skip_space(data, _after_mark(data, start, stop), stop)
    with block() as done:
        done.leave(first == stop)
        with block() as lines:
            opening, line_end = data.byte(first), _line_end(data, first, stop)
            lines.leave(opening | 0x20 != ord("{"))
            lines.leave((opening == ord("{")) & ((line_end == stop) | (data.byte(line_end - 1) == ord("}"))))
            end = skip_nested(data, first, stop)
            lines.leave((end < 0) | (end > stop))
            lines.leave(skip_space(data, end, stop) != stop)
            with when(opening == ord("{")):
                add(first, end)
                done.leave()
            _each_item(data, first + 1, end - 1, add)
            done.leave()
        _each_line(data, start, stop, lambda start, end, _: add(start, end))


def _each_item(data: Span, first: Int, stop: Int, add: Callable[[Int, Int], None]) -> None:
    """The brackets and quotes in the array are known to match."""
    start, at = Var(first), Var(first)
    with loop() as text:
        text.leave(at.value > stop)
        here, byte = at.value, data.byte(at.value)
        at.value += 1
        with when((byte == ord(",")) | (here == stop)):
            with when((item := skip_space(data, start.value, here)) < here):
                add(item, here)
            start.value = at.value
        with when(byte | 0x20 == ord("{")):
            at.value = skip_nested(data, here, stop)
        with when(byte == ord('"')):
            at.value = skip_string(data, at.value, stop) >> 1


_SPLIT = Kernel(_split)
split_json = splitter(_cut)
