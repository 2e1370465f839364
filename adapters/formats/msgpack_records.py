"""MessagePack: one map a message. A float stands for the shortest decimal that gives it."""

from collections.abc import Callable, Mapping
from enum import IntEnum

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.fields import NESTING_MAX
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.payloads import splitter
from postline.adapters.formats.transcoding import Transcoder, refusal_of
from postline.adapters.formats.transcript import Fault, Transcript
from postline.views.plan.program import Element
from postline.views.staging import Int, Span, Var, block, count, either, give, loop, routine, select, when

_TIMESTAMP_TYPE = 0xFF


class MsgpackDecoder:
    def __init__(self, element: Element, columns: Mapping[str, str]) -> None:
        self._json = JsonDecoder(element, columns)
        _TRANSCODE.kernel.compile()

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return _split(payloads)

    def decode(self, messages: Messages) -> Decoded:
        texts, faults = _TRANSCODE(messages)
        refusals = {row: refusal_of(fault, at, "MessagePack map", "") for row, fault, at in faults}
        return self._json.decode_rewritten(texts, refusals)


class _Tag(IntEnum):
    """From TEXT to EXTENSION the number counts bytes that follow, and from ARRAY on it counts items."""

    UNSIGNED, SIGNED, NIL, BOOLEAN, FLOAT, UNUSED, TEXT, BINARY, EXTENSION, ARRAY, MAP = range(11)


def _heads() -> bytes:
    """For each first byte: its _Tag, how many bytes its number has, and that number if it has none."""
    short = [(_Tag.UNSIGNED, 128), (_Tag.MAP, 16), (_Tag.ARRAY, 16), (_Tag.TEXT, 32), (_Tag.NIL, 1), (_Tag.UNUSED, 1)]
    heads = [(tag, 0, number) for tag, numbers in [*short, (_Tag.BOOLEAN, 2)] for number in range(numbers)]
    heads += [(tag, width, 0) for tag in (_Tag.BINARY, _Tag.EXTENSION) for width in (1, 2, 4)]
    heads += [(_Tag.FLOAT, width, 0) for width in (4, 8)]
    heads += [(tag, width, 0) for tag in (_Tag.UNSIGNED, _Tag.SIGNED) for width in (1, 2, 4, 8)]
    heads += [(_Tag.EXTENSION, 0, length) for length in (1, 2, 4, 8, 16)]
    heads += [(_Tag.TEXT, width, 0) for width in (1, 2, 4)]
    heads += [(tag, width, 0) for tag in (_Tag.ARRAY, _Tag.MAP) for width in (2, 4)]
    heads += [(_Tag.SIGNED, 0, number) for number in range(0xE0, 0x100)]
    return b"".join(bytes([*head, 0]) for head in heads)


_HEADS = _heads()


def _head(byte: Int) -> tuple[Int, Int, Int]:
    head = Span.constant(_HEADS).item(byte, 4)
    return head.byte(0), head.byte(1), head.byte(2)


def _transcribe(record: Transcript, _: Span) -> None:
    # For what is open: twice the count of its names and values to come, plus one if it is a map.
    outer, depth, left = Span.scratch(8 * NESTING_MAX), Var(Int.of(0)), Var(Int.of(2))
    with loop() as values:
        record.room()
        tag, width, number = _head(record.data.byte(record.take(1)))
        number |= record.big_endian(width)
        record.refuse((depth.value == 0) & (tag != _Tag.MAP), Fault.NOT_A_RECORD)
        is_name = left.value & 3 == 1
        left.value -= 2
        with block() as written:
            with when(tag == _Tag.TEXT, likely=True):
                record.text(number)
                written.leave()
            with when(is_name, likely=False):  # No column has such a name.
                record.at.value = _skip(record.data, record.at.value - width - 1, record.end)
                record.refuse(record.at.value > record.end, Fault.CUT_SHORT)
                record.line.literal(b'""')
                written.leave()
            with when(tag < _Tag.ARRAY):
                _scalar(record, tag, width, number)
                written.leave()
            record.refuse(depth.value == NESTING_MAX, Fault.TOO_DEEP)
            is_map = (tag == _Tag.MAP).as_int()
            outer.set(depth.value, left.value)
            depth.value, left.value = depth.value + 1, number << is_map + 1 | is_map
            record.mark(ord("[") + is_map * 0x20)
            values.repeat(number != 0)
        with loop() as closing:
            closing.leave(left.value > 1)
            record.mark(ord("]") + left.value * 0x20)
            depth.value -= 1
            values.leave(depth.value == 0)
            left.value = outer.get(depth.value)
        record.mark(select(left.value & 3 == 3, Int.of(ord(":")), Int.of(ord(","))))


def _scalar(record: Transcript, tag: Int, width: Int, number: Int) -> None:
    with block() as written:
        with when(tag <= _Tag.SIGNED):
            sign = (tag == _Tag.SIGNED).as_int(128) << (8 * width.max(1) - 1).unsigned(128)
            record.integer((number.unsigned(128) ^ sign) - sign)
            written.leave()
        with when(tag == _Tag.FLOAT):
            record.float(number, width == 4)
            written.leave()
        with when(tag == _Tag.NIL):
            record.line.literal(b"null")
            written.leave()
        with when(tag == _Tag.BOOLEAN):
            record.truth(number != 0)
            written.leave()
        record.refuse(tag == _Tag.UNUSED, Fault.MALFORMED)
        with when(tag == _Tag.EXTENSION), when(record.data.byte(record.take(1)) == _TIMESTAMP_TYPE):
            _timestamp(record, number)
            written.leave()
        record.take(number)
        record.misfit("bytes")


def _timestamp(record: Transcript, length: Int) -> None:
    record.refuse((length != 4) & (length != 8) & (length != 12), Fault.MALFORMED)
    nanos = Var(record.big_endian((length == 12).as_int() * 4))
    seconds = Var(record.big_endian(length.min(8)))
    with when(length == 8):
        nanos.value, seconds.value = seconds.value >> 34, seconds.value & (1 << 34) - 1
    record.refuse(nanos.value >= 10**9, Fault.MALFORMED)
    record.instant(seconds.value, nanos.value)


@routine
def _skip(data: Span, start: Int, end: Int) -> Int:
    """The place after a value, which is past `end` if it is cut short or malformed."""
    at, left = Var(start), Var(Int.of(1))
    with loop() as values:
        values.leave(at.value >= end)
        tag, width, short = _head(data.byte(at.value))
        number, at.value = Var(short), at.value + 1 + width
        values.leave((at.value > end) | (tag == _Tag.UNUSED))
        with count(at.value, start=at.value - width) as n:
            number.value = number.value << 8 | data.byte(n)
        with either(tag >= _Tag.ARRAY) as (container, scalar):
            with container:
                left.value += number.value << (tag == _Tag.MAP).as_int()
            with scalar:
                at.value += (tag >= _Tag.TEXT).as_int() * number.value + (tag == _Tag.EXTENSION).as_int()
        left.value -= 1
        with when(left.value == 0):
            give(at.value)
    return end + 1


def _cut(data: Span, start: Int, stop: Int, add: Callable[[Int, Int], None]) -> None:
    """Maps end to end, or in one array. From anything else on, the rest stays whole, to be refused."""
    at = Var(start)
    with when(start < stop):
        tag, width, _ = _head(data.byte(start))
        with when(tag == _Tag.ARRAY), when(_skip(data, start, stop) == stop):
            at.value += 1 + width
    with loop() as maps:
        maps.leave(at.value >= stop)
        is_item = (at.value > start) & (_head(data.byte(start))[0] == _Tag.ARRAY)
        is_map = _head(data.byte(at.value))[0] == _Tag.MAP
        end = select(is_map | is_item, _skip(data, at.value, stop).min(stop), stop)
        add(at.value, end)
        at.value = end


_TRANSCODE, _split = Transcoder(_transcribe), splitter(_cut)
