"""A stream's posted records, read from the log a chunk at a time.

An output stream's records are logged as they were written. An input's are logged as they arrived, beside the answers
of those that did not post. A parked one counts where its retry posted, and its values are fetched from where it
arrived. Frames may hold one record each, so their parts are joined into chunks before anything is computed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from postline.daemon.query.limits import QueryError
from postline.daemon.query.log_prefix import LogPrefix
from postline.daemon.query.messages import Extent, Need, Table
from postline.daemon.storage.frames import Frame, FrameReader
from postline.views.conforming import conformed
from postline.views.events import Op, Outcome
from postline.views.plan.types import TIMESTAMP

CHUNK_BYTES = 4 << 20
PARKED_BYTES_MAX = 64 << 20
_FRAME_BYTES_MIN = 4 << 10  # What the objects of even a tiny frame are reckoned to hold.
_RETRIES_PER_FETCH = 1 << 16
_INPUT, _STREAM, _ANSWERS, _ORDER = "input/", "stream/", "answers", "order"


@dataclass
class _Chunk:
    """What a run of frames holds for one stream. Its records have one schema."""

    records: list[pa.RecordBatch] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # For each of the records' batches.
    events: list[pa.Array] = field(default_factory=list)  # Likewise, of an input.
    answers: list[pa.RecordBatch] = field(default_factory=list)
    answer_frames: list[Frame] = field(default_factory=list)
    size: int = 0


class Records:
    """`extents` are those known of whole segments, and `learn` is told each new one."""

    def __init__(
        self,
        stream: Table,
        log: LogPrefix,
        need: Need,
        extents: dict[int, Extent],
        learn: Callable[[int, Extent], None],
    ) -> None:
        self._stream, self._log, self._need, self._extents, self._learn = stream, log, need, extents, learn
        self.schema = pa.schema(column.arrow for column in stream.columns)
        self._part = (_INPUT if stream.is_input else _STREAM) + stream.name.lower()
        self._bounded = [each.name for each in self.schema if pa.types.is_temporal(each.type)] + ["_commit", "_event"]
        self._parked: dict[int, list[pa.RecordBatch]] = {}  # By segment, the least recently used first.

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Every record that the query may need, and perhaps others. It can be read many times, even at once."""
        commits, times = self._need.span("_commit"), self._need.span("_logged_at")
        for segment in self._log.between(commits, times):
            if segment not in self._extents or self._need.meets(self._extents[segment], self._bounded):
                yield from self._scan(segment, commits, times)

    def _scan(self, segment: int, commits: tuple[int, int], times: tuple[int, int]) -> Iterator[pa.RecordBatch]:
        is_learning = segment not in self._extents and self._log.is_whole(segment) and commits[0] <= segment
        extent: Extent = {}

        def within(frames: Iterable[Frame]) -> Iterator[Frame]:
            nonlocal is_learning
            for frame in frames:
                if frame.commit > commits[1] or frame.notes["time_us"] > times[1]:
                    is_learning = False
                    return
                if frame.commit >= commits[0] and frame.notes["time_us"] >= times[0]:
                    yield frame
                else:
                    is_learning = False

        with self._log.reading(segment, commits[0]) as (reader, frames):
            for chunk in self._chunks(reader, within(frames)):
                for logged in self._posted(chunk):
                    records, lost = self._conformed(logged)
                    is_learning &= lost.isdisjoint(self._bounded)
                    if is_learning:
                        self._widen(extent, records)
                    yield records
        if is_learning:
            self._extents[segment] = extent
            self._learn(segment, extent)

    def _conformed(self, logged: pa.RecordBatch) -> tuple[pa.RecordBatch, set[str]]:
        """In today's columns. Those that cannot be converted but are not used are NULL, and it also names them."""
        arrays, lost = [], set()
        for column in self.schema:
            try:
                arrays += conformed(logged, pa.schema([column])).columns
            except pa.ArrowInvalid as error:
                if column.name in self._need.columns:
                    first, last = pc.min_max(logged["_commit"]).as_py().values()
                    raise QueryError(
                        f"Between commits {first} and {last}, {self._stream.name}.{column.name} was logged with "
                        f"another type, and a value does not fit today's: {error}. Leave the column out, or ask for "
                        "later commits by _commit."
                    ) from None
                arrays.append(pa.nulls(logged.num_rows, column.type))
                lost.add(column.name)
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema), lost

    def _widen(self, extent: Extent, records: pa.RecordBatch) -> None:
        for name in self._bounded:
            values = records[name]
            if values.null_count < len(values):
                numbers = values.view(pa.int32() if pa.types.is_date(values.type) else pa.int64())
                low, high = pc.min_max(numbers).as_py().values()
                lowest, highest = extent.get(name, (low, high))
                extent[name] = min(low, lowest), max(high, highest)

    def _chunks(self, reader: FrameReader, frames: Iterable[Frame]) -> Iterator[_Chunk]:
        chunk, is_input = _Chunk(), self._stream.is_input
        for frame in frames:
            sizes = {name: size for name, size, _ in frame.parts}
            own = next((name for name in sizes if name.lower() == self._part), None)
            batches = [each for each in reader.batches(frame, own.__eq__)[own] if each.num_rows] if own else []
            if chunk.size >= CHUNK_BYTES or (
                batches and chunk.records and batches[0].schema != chunk.records[0].schema
            ):
                yield chunk
                chunk = _Chunk()
            if own and batches:
                chunk.records += batches
                chunk.frames += [frame] * len(batches)
                chunk.size += _FRAME_BYTES_MIN + sizes[own] * len(batches)
                if is_input:
                    chunk.events.append(_events(reader, frame, own, batches[0].num_rows))
            if is_input and _ANSWERS in sizes:
                for answers in reader.batches(frame, _ANSWERS.__eq__)[_ANSWERS]:
                    chunk.answers.append(answers.select(["event", "row", "outcome"]))
                    chunk.answer_frames.append(frame)
                    chunk.size += _FRAME_BYTES_MIN + sizes[_ANSWERS]
        yield chunk

    def _posted(self, chunk: _Chunk) -> Iterator[pa.RecordBatch]:
        answers = _stamped(chunk.answers, chunk.answer_frames) if chunk.answers else None
        if chunk.records:
            records = self._joined(chunk)
            if self._stream.is_input:
                posted = pc.not_equal(records["_op"], int(Op.REFUSED))
                if answers is not None:
                    unposted = answers["event"].filter(pc.is_valid(answers["row"]))
                    posted = pc.and_not(posted, pc.is_in(records["_event"], value_set=unposted))
                records = records.filter(posted) if posted.false_count else records
            yield records
        if answers is not None:
            retries = answers.filter(pc.equal(answers["outcome"], int(Outcome.POSTED))).sort_by("event")
            for start in range(0, retries.num_rows, _RETRIES_PER_FETCH):
                yield from self._retried(retries.slice(start, _RETRIES_PER_FETCH))

    def _retried(self, retries: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Some may be of other inputs: an answer names its input by a place that a new program can change."""
        while retries.num_rows:
            segment, following = self._log.holding_event(retries["event"][0].as_py())
            count = retries.num_rows if following is None else pc.less(retries["event"], following).true_count
            here, retries = retries.slice(0, count), retries.slice(count)
            for parked in self._parked_in(segment):
                places = pc.index_in(parked["_event"], value_set=here["event"])
                if places.null_count < len(places):
                    stamps = here.take(places.drop_null())
                    records = parked.filter(places.is_valid()).drop_columns(["_commit", "_logged_at"])
                    records = records.append_column("_commit", stamps["_commit"])
                    yield records.append_column("_logged_at", stamps["_logged_at"])

    def _parked_in(self, segment: int) -> list[pa.RecordBatch]:
        """The records that were parked as they arrived."""
        if (found := self._parked.pop(segment, None)) is None:
            found = []
            with self._log.reading(segment) as (reader, frames):
                answered = (frame for frame in frames if any(name == _ANSWERS for name, _, _ in frame.parts))
                for chunk in self._chunks(reader, answered):
                    if chunk.records:
                        answers, records = pa.concat_batches(chunk.answers), self._joined(chunk)
                        events = answers["event"].filter(pc.equal(answers["outcome"], int(Outcome.PARKED)))
                        if len(events):
                            found.append(records.filter(pc.is_in(records["_event"], value_set=events)))
            while sum(each.nbytes for kept in self._parked.values() for each in kept) > PARKED_BYTES_MAX:
                del self._parked[next(iter(self._parked))]
        self._parked[segment] = found
        return found

    def _joined(self, chunk: _Chunk) -> pa.RecordBatch:
        records = _stamped(chunk.records, chunk.frames)
        return records.append_column("_event", pa.concat_arrays(chunk.events)) if chunk.events else records


def _events(reader: FrameReader, frame: Frame, part: str, count: int) -> pa.Array:
    """The numbers of the events that one input's records became."""
    inputs = [name for name, _, _ in frame.parts if name.startswith(_INPUT)]
    position, first = inputs.index(part), frame.notes["first_event"]
    if len(inputs) > 1:
        if order := reader.batches(frame, _ORDER.__eq__):
            return pc.add(pc.indices_nonzero(pc.equal(order[_ORDER][0]["input"], position)).cast(pa.int64()), first)
        first += sum(each.num_rows for (each,) in reader.batches(frame, inputs[:position].__contains__).values())
    return pa.arange(first, first + count)


def _stamped(batches: Sequence[pa.RecordBatch], frames: Sequence[Frame]) -> pa.RecordBatch:
    """One batch, in which each row has the commit and the time of its frame."""
    ends = pc.cumulative_sum(pa.array([batch.num_rows for batch in batches], pa.int64()))
    joined = pa.concat_batches(batches)
    commits = pa.array([frame.commit for frame in frames], pa.int64())
    times = pa.array([frame.notes["time_us"] for frame in frames], TIMESTAMP.arrow)
    for name, values in (("_commit", commits), ("_logged_at", times)):
        joined = joined.append_column(name, pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(ends, values)))
    return joined
