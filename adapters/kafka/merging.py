"""From the batches that wait in several partitions to slices of records in order of time.

Each partition keeps its own order. A merge of several inputs stops when it uses up a partition that has more to come,
since the next record there may be the earliest, and the next merge reads the half-used batches again. A single input
has nothing to overtake, so its batches are taken whole, earliest first.
"""

import heapq
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import itemgetter

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.kafka.batches import CODEC, HEADER_BYTES, Batch, Unreadable
from postline.adapters.kafka.compression import Arena
from postline.adapters.kafka.unframing import Records, Run, unframe
from postline.adapters.kafka.wire import Partition
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, give, loop, select, when

SLICE_RECORDS_MAX = 1 << 15
_RECORDS_WANTED, _BYTES_WANTED = 24_000, 3 << 20  # So that what is decompressed is still cached when it is decoded.
_HEADS_WANTED = 3  # As a multiple of the partitions' first batches. It bounds the share that is read again.
_ARENA_BYTES_MIN, _ARENA_BYTES_MAX, _USUAL_RATIO = 1 << 17, 5 << 20, 5
_LATEST = 2**63 - 1
_LANE_BYTES = 32  # In the kernel's table, a run has its next record, its end, whether it holds back, and its input.


@dataclass(frozen=True)
class Waiting:
    """A partition's committed batches, at least one, to be read from `position`."""

    partition: Partition
    input: str
    position: int
    batches: list[Batch]
    size: int  # Their bytes.
    behind: bool  # The broker holds more.


@dataclass(frozen=True)
class Share:
    """One input's records in a slice."""

    messages: Messages
    picks: pa.Buffer  # For each, its place among `records`.
    records: Records
    partitions: list[Partition]

    def positions(self, rows: pa.Array) -> pa.Array:
        picks, offsets = memoryview(self.picks).cast("q"), memoryview(self.records.offsets).cast("q")
        picked = (picks[row] for row in rows.to_pylist())
        texts = [f"{self.partitions[bisect_right(self.records.stops, pick)]}@{offsets[pick]}" for pick in picked]
        return pa.array(texts, pa.string())

    def origins(self) -> tuple[list[str], pa.Array]:
        """As `Part.partitions`."""
        runs = enumerate(pairwise([0, *self.records.stops]))
        indexes = b"".join(index.to_bytes(4, "little") * (stop - start) for index, (start, stop) in runs)
        of_all = pa.Array.from_buffers(pa.int32(), len(indexes) // 4, [None, pa.py_buffer(indexes)])
        return list(map(str, self.partitions)), of_all.take(_numbers(self.picks, len(self.messages)))

    def own(self, numbers: pa.Buffer) -> pa.Array:
        """This share's items from one of the buffers of `records`."""
        return _numbers(numbers, self.records.stops[-1]).take(_numbers(self.picks, len(self.messages)))


def _numbers(buffer: pa.Buffer, length: int) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), length, [None, buffer])


@dataclass(frozen=True)
class Slice:
    shares: dict[str, Share]
    order: pa.Array | None  # As in Events.
    positions: dict[Partition, int]  # Where each partition goes on after it.
    first_time: int | None  # Unix milliseconds.


def merge(waiting: Sequence[Waiting]) -> Iterator[Slice]:
    """At least one slice, which moves at least one partition on. Of equal times, the one listed first goes first."""
    inputs = list(dict.fromkeys(each.input for each in waiting))
    arena, chosen = _decompress(waiting, from_each=len(inputs) > 1)
    runs = [run for _, run in chosen]
    records = unframe(arena, runs)
    lanes, capacities = array("q"), [0] * len(inputs)
    for (each, run), start, stop in zip(chosen, [0, *records.stops], records.stops, strict=False):
        holds_back = len(inputs) > 1 and (each.behind or len(run.batches) < len(each.batches))
        lanes.extend((start, stop, holds_back, inputs.index(each.input)))
        capacities[lanes[-1]] += stop - start
    bases = [0, *accumulate(min(capacity, SLICE_RECORDS_MAX) for capacity in capacities)]
    while True:
        piece, taken = _take(arena, records, runs, lanes, inputs, bases)
        yield piece
        if taken < SLICE_RECORDS_MAX:
            return


def _decompress(waiting: Sequence[Waiting], *, from_each: bool) -> tuple[pa.Buffer, list[tuple[Waiting, Run]]]:
    """Take each partition's first batch if asked, and then always the batch that starts earliest."""
    arena = Arena(min(_ARENA_BYTES_MIN + _USUAL_RATIO * sum(each.size for each in waiting), _ARENA_BYTES_MAX))
    runs = [Run(each.partition, each.position, []) for each in waiting]

    def add(run: Run, batch: Batch) -> int:
        start = arena.length
        try:
            arena.add(batch.attributes & CODEC, batch.data[HEADER_BYTES:])
        except ValueError as error:
            raise Unreadable(run.partition, batch.first_offset, error) from None
        run.batches.append((batch, start, arena.length))
        return batch.count

    def reach(index: int) -> tuple[int, int]:
        batches, taken = waiting[index].batches, len(runs[index].batches)
        return batches[taken].first_time if taken < len(batches) else batches[-1].last_time, index

    records = sum(add(run, each.batches[0]) for run, each in zip(runs, waiting, strict=True) if from_each)
    records_wanted = max(_RECORDS_WANTED, _HEADS_WANTED * records)
    bytes_wanted = max(_BYTES_WANTED, _HEADS_WANTED * arena.length)
    heap = sorted(map(reach, range(len(waiting))))
    while heap and records < records_wanted and arena.length < bytes_wanted:
        index = heap[0][1]
        run, each = runs[index], waiting[index]
        if len(run.batches) < len(each.batches):
            records += add(run, each.batches[len(run.batches)])
            heapq.heapreplace(heap, reach(index))
        elif each.behind:
            break
        else:
            heapq.heappop(heap)
    return arena.buffer.slice(0, arena.length), [pair for pair in zip(waiting, runs, strict=True) if pair[1].batches]


def _take(
    arena: pa.Buffer, records: Records, runs: list[Run], lanes: "array[int]", inputs: list[str], bases: list[int]
) -> tuple[Slice, int]:
    """Each input's records are written from its base on."""
    picks, starts, ends = (pa.allocate_buffer(8 * bases[-1]) for _ in range(3))
    order, filled = pa.allocate_buffer(2 * min(bases[-1], SLICE_RECORDS_MAX)), array("q", bases[:-1])
    numbers = array("q", [-1] * len(inputs))
    tables = map(pa.py_buffer, (lanes, filled, numbers))
    taken = MERGE(*tables, records.times, records.starts, records.ends, picks, starts, ends, order)

    offsets, times = memoryview(records.offsets).cast("q"), memoryview(records.times).cast("q")
    positions = {
        run.partition: offsets[at] if at < stop else run.batches[-1][0].next_offset
        for run, at, stop in zip(runs, lanes[0::4], lanes[1::4], strict=True)
    }
    shares, first_times = {}, []
    for name, base, end, number in sorted(zip(inputs, bases, filled, numbers, strict=False), key=itemgetter(3)):
        if number >= 0:
            bounds = (pa.Array.from_buffers(pa.int64(), end - base, [None, b.slice(8 * base)]) for b in (starts, ends))
            shares[name] = Share(Messages(arena, *bounds), picks.slice(8 * base), records, list(positions))
            first_times.append(times[memoryview(picks).cast("q")[base]])
    sequence = pa.Array.from_buffers(pa.uint16(), taken, [None, order]) if len(shares) > 1 else None
    return Slice(shares, sequence, positions, min((time for time in first_times if time > 0), default=None)), taken


class _Lane:
    def __init__(self, lanes: Span, index: Int) -> None:
        self.row = lanes.part(index * _LANE_BYTES, _LANE_BYTES)
        self.at, self.stop, holds_back, self.input = map(self.row.get, range(4))
        self.holds_back = holds_back != 0


def _merge(arguments: Arguments) -> Int:
    """Give the count of records taken. `lanes` and `filled` move on, and `numbers` numbers inputs as they appear."""
    lanes, filled, numbers, times, starts, ends = (arguments.span() for _ in range(6))
    picks, picked_starts, picked_ends, order = (arguments.span() for _ in range(4))
    taken, appeared, limit = Var(Int.of(0)), Var(Int.of(0)), order.length >> 1
    with loop():
        first, earliest, before, after = Var(Int.of(-1)), Var(Int.of(0)), Var(Int.of(_LATEST)), Var(Int.of(_LATEST))
        with count(lanes.length.divided(_LANE_BYTES)[0]) as index:
            lane = _Lane(lanes, index)
            with when((lane.at == lane.stop) & lane.holds_back):
                give(taken.value)
            with when(lane.at < lane.stop):
                time, unset = times.get(lane.at), first.value < 0
                leads = unset | (time < earliest.value)
                before.value = select(leads & ~unset, earliest.value, before.value)
                after.value = select(leads, Int.of(_LATEST), after.value.min(time))
                first.value, earliest.value = select(leads, index, first.value), select(leads, time, earliest.value)
        with when((first.value < 0) | (taken.value == limit)):
            give(taken.value)
        lane = _Lane(lanes, first.value)
        with when(numbers.get(lane.input) < 0):
            numbers.set(lane.input, appeared.value)
            appeared.value += 1
        at, place, number = Var(lane.at), Var(filled.get(lane.input)), numbers.get(lane.input).unsigned(16)
        with loop() as leading:  # Until a lane listed before this one draws level, or one after it gets ahead.
            picks.set(place.value, at.value)
            picked_starts.set(place.value, starts.get(at.value))
            picked_ends.set(place.value, ends.get(at.value))
            order.set(taken.value, number)
            at.value, place.value, taken.value = at.value + 1, place.value + 1, taken.value + 1
            leading.leave((at.value == lane.stop) | (taken.value == limit))
            leading.leave((times.get(at.value) >= before.value) | (times.get(at.value) > after.value))
        lane.row.set(0, at.value)
        filled.set(lane.input, place.value)
    return taken.value


MERGE = Kernel(_merge)
