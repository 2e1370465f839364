"""Takes a reply to XRANGE apart in compiled code, so that no entry becomes a Python object.

An entry's record is the value of one field, or else all its fields written as a JSON object of strings.
"""

from dataclasses import dataclass

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.encode_row import ESCAPE_BYTES_MAX, JSON_ESCAPES, STRIDE, Line
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, either, give, loop, when

EntryId = tuple[int, int]  # Milliseconds, and a sequence number.
NO_ID: EntryId = (0, 0)

_MALFORMED = -1
_LENGTH_DIGITS_MAX, _ID_DIGITS_MAX = 18, 20  # A length must not wrap round. An id's parts are unsigned.
_ENTRY_BYTES_MIN = len(b"*2\r\n$3\r\n0-1\r\n*0\r\n")


def read_id(text: bytes) -> EntryId:
    milliseconds, _, sequence = text.partition(b"-")
    return int(milliseconds), int(sequence)


@dataclass(frozen=True)
class Entries:
    messages: Messages
    milliseconds: pa.Array
    sequences: pa.Array
    lacks_field: pa.Array  # Then the message is the whole entry, as Redis sent it.

    def __len__(self) -> int:
        return len(self.messages)

    def id_of(self, index: int) -> EntryId:
        return self.milliseconds[index].as_py(), self.sequences[index].as_py()

    def first(self, count: int) -> "Entries":
        messages = Messages(self.messages.data, self.messages.starts[:count], self.messages.ends[:count])
        return Entries(messages, self.milliseconds[:count], self.sequences[:count], self.lacks_field[:count])


def take_apart(reply: bytes, field: bytes) -> Entries | None:
    """None if the reply is not a list of entries. An empty `field` stands for all."""
    room, data = len(reply) // _ENTRY_BYTES_MIN + 1, pa.py_buffer(reply)
    columns = [pa.allocate_buffer(8 * room) for _ in range(5)]
    out = None if field else pa.allocate_buffer(ESCAPE_BYTES_MAX * len(reply) + 2 * STRIDE)
    found = TAKE_APART(data, field or None, out, *columns)
    if found == _MALFORMED:
        return None
    kinds = pa.int64(), pa.int64(), pa.uint64(), pa.uint64(), pa.bool_()
    starts, ends, *rest = (
        pa.Array.from_buffers(kind, found, [None, each]) for kind, each in zip(kinds, columns, strict=True)
    )
    if out is not None:
        data = out.slice(0, ends[-1].as_py() if found else 0)
    return Entries(Messages(data, starts, ends), *rest)


class _Reply:
    def __init__(self, data: Span) -> None:
        self.data, self.at = data, Var(Int.of(0))

    def need(self, length: Int | int) -> None:
        with when(~self.data.holds(self.at.value, length), likely=False):
            give(_MALFORMED)

    def number(self, digits_max: int, *, skipping: int) -> Int:
        """Digits, and so many bytes after them."""
        number, start = Var(Int.of(0)), self.at.value
        with loop() as digits:
            self.need(1)
            digit = self.data.byte(self.at.value) - ord("0")
            digits.leave(~digit.below(10))
            number.value, self.at.value = number.value * 10 + digit, self.at.value + 1
        with when(~(self.at.value - start).between(1, digits_max), likely=False):
            give(_MALFORMED)
        self.at.value += skipping
        return number.value

    def header(self, kind: str) -> Int:
        self.need(1)
        with when(self.data.byte(self.at.value) != ord(kind), likely=False):
            give(_MALFORMED)
        self.at.value += 1
        return self.number(_LENGTH_DIGITS_MAX, skipping=2)

    def string(self) -> tuple[Int, Int]:
        length, start = self.header("$"), self.at.value
        self.need(length)
        self.at.value += length + 2
        return start, length


def _take_apart(arguments: Arguments) -> Int:
    reply, field, out = _Reply(arguments.span()), arguments.span(), arguments.span()
    starts, ends, milliseconds, sequences, lacks_field = (arguments.span() for _ in range(5))
    line, entries = Line(out, out), reply.header("*")
    with count(entries) as n:
        first = reply.at.value
        reply.header("*")
        reply.header("$")
        milliseconds.set(n, reply.number(_ID_DIGITS_MAX, skipping=1))
        sequences.set(n, reply.number(_ID_DIGITS_MAX, skipping=2))
        start, end = Var(line.at.value), Var(Int.of(-1))
        pairs = reply.header("*") >> 1
        with either(field.length == 0) as (all_fields, one_field):
            with all_fields:
                line.literal(b"{ ")
                line.at.value -= (pairs > 0).as_int()
                with count(pairs):
                    for before, after in ((b'"', b'":'), (b'"', b'",')):
                        line.literal(before)
                        line.text(reply.data, *reply.string(), JSON_ESCAPES)
                        line.literal(after)
                out.set_byte(line.at.value - 1, ord("}"))
                end.value = line.at.value
            with one_field, count(pairs):
                name, (value, length) = reply.data.part(*reply.string()), reply.string()
                with when((name.length == field.length) & (name.compare(field) == 0)):
                    start.value, end.value = value, value + length
        lacks_field.set_bit(n, end.value < 0)
        with when(end.value < 0, likely=False):
            start.value, end.value = first, reply.at.value.min(reply.data.length)
        starts.set(n, start.value)
        ends.set(n, end.value)
    return entries


TAKE_APART = Kernel(_take_apart)
