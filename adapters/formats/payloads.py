"""Messages from bytes and back, and from payloads that hold many."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, when

_USUAL_MESSAGE_BYTES_MIN = 32
_INT64 = pa.int64()


@dataclass(frozen=True, kw_only=True)
class Unpacked(Decoded):
    """Of messages that hold whole tables, so that a record's original is its own row, and not all of its message."""

    originals: Callable[[pa.Array], pa.Array]
    rows: int  # That `originals` counts by. It is no use once an adapter has put others among them.


def joined(records: Sequence[bytes]) -> Messages:
    offsets, rows = pa.py_buffer(array("q", accumulate(map(len, records), initial=0))), len(records)
    starts, ends = (pa.Array.from_buffers(_INT64, rows, [None, each], 0) for each in (offsets, offsets.slice(8)))
    return Messages(pa.py_buffer(b"".join(records)), starts, ends)


def bounds(messages: Messages) -> tuple[pa.Buffer, pa.Buffer]:
    return _values(messages.starts), _values(messages.ends)


def _values(numbers: pa.Array) -> pa.Buffer:
    buffer = numbers.buffers()[1]
    return buffer.slice(8 * numbers.offset) if numbers.offset else buffer


def apart(messages: Messages, rows: Iterable[int] | None = None) -> list[memoryview]:
    """Some messages, or all."""
    if not len(messages):
        return []
    data = memoryview(messages.data).cast("B") if messages.data.size else memoryview(b"")
    starts, ends = (memoryview(each)[: 8 * len(messages)].cast("q") for each in bounds(messages))
    return [data[starts[row] : ends[row]] for row in (range(len(messages)) if rows is None else rows)]


def uncut(payloads: Messages) -> tuple[Messages, pa.Array]:
    return payloads, pa.arange(0, len(payloads))


@dataclass(frozen=True, eq=False)
class Pieces:
    """Where staged code notes the messages that it finds, each with a number. It counts on when there is no room."""

    columns: Sequence[Span]
    found: Var[Int]

    @staticmethod
    def of(arguments: Arguments) -> "Pieces":
        return Pieces([arguments.span() for _ in range(3)], Var(Int.of(0)))

    def add(self, start: Int, end: Int, number: Int) -> None:
        with when(self.columns[0].holds(8 * self.found.value, 8)):
            for column, value in zip(self.columns, (start, end, number), strict=True):
                column.set(self.found.value, value)
        self.found.value += 1


def pieces(kernel: Kernel, data: pa.Buffer, *arguments: int | pa.Buffer) -> tuple[Messages, pa.Array]:
    """Run a kernel that takes the data, Pieces and these arguments, and gives the count of pieces."""
    capacity = data.size // _USUAL_MESSAGE_BYTES_MIN + 1
    while True:
        columns = [pa.allocate_buffer(8 * capacity) for _ in range(3)]
        found = kernel(data, *columns, *arguments)
        if found <= capacity:
            starts, ends, numbers = (pa.Array.from_buffers(pa.int64(), found, [None, each]) for each in columns)
            return Messages(data, starts, ends), numbers
        capacity = found


def splitter(
    cut: Callable[[Span, Int, Int, Callable[[Int, Int], None]], None],
) -> Callable[[Messages], tuple[Messages, pa.Array]]:
    """A Decoder's `split`, from staged code that takes the data and a payload's bounds, and hands on each message's."""

    def split_all(arguments: Arguments) -> Int:
        data, found = arguments.span(), Pieces.of(arguments)
        payloads, starts, ends = arguments.integer(), arguments.span(), arguments.span()
        with count(payloads) as n:
            cut(data, starts.get(n), ends.get(n), lambda start, end: found.add(start, end, n))
        return found.found.value

    kernel = Kernel(split_all)
    return lambda payloads: pieces(kernel, payloads.data, len(payloads), *bounds(payloads))
