"""What the binary formats share: machine code rewrites their records as JSON, which is the quickest way to the fields.

So names, nesting, lists and UTF-8 are judged in one place.
"""

from collections.abc import Callable
from struct import Struct

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.formats.encode_row import Line
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Refusal
from postline.adapters.formats.payloads import bounds
from postline.adapters.formats.transcript import GAP_BYTES, OUT_OF_ROOM, Fault, Gaps, Transcript
from postline.views.events import Code
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Int, Kernel, Span, Var, block, count, give, when

_FAULTED = Struct("3q")  # A row, its Fault, and a number that says more.
Faults = list[tuple[int, int, int]]


def refusal_of(fault: int, at: int, what: str, cure: str) -> Refusal:
    if fault in (Fault.TOO_LONG, Fault.TOO_DEEP):
        return Refusal.too_long() if fault == Fault.TOO_LONG else Refusal.too_deep()
    why = ("it is cut short", f"it is malformed before byte {at}", f"more follows at byte {at}", "it starts wrongly")
    return Refusal(Code.UNREADABLE, f"the record is not one whole {what}: {why[min(fault, len(why) - 1)]}{cure}")


def _fill_gaps(arguments: Arguments) -> None:
    floats, texts, places, out = arguments.integer(), Array(arguments.packed()), arguments.span(), arguments.span()
    with count(floats) as n:
        (start, length), gap = texts.extent(n), out.part(places.get(n), GAP_BYTES)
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
        line, gaps, faulted = Line(out, out), Gaps(notes), Var(Int.of(0))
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
            capacity = size // GAP_BYTES + 1
            out, gaps = pa.allocate_buffer(size), pa.allocate_buffer(32 * (capacity + 1))
            faulted = self.kernel(rows, plan, data, starts, ends, out, offsets, gaps, faults)
            if faulted != OUT_OF_ROOM:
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
