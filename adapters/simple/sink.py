"""A sink whose other end has no transactions and holds no place: each record arrives at least once, in order.

A parcel is delivered, and is noted in the data folder before the next one goes. So a crash repeats at most one
parcel of a stream.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
import pyarrow as pa

from postline.adapters.contract import Adapter, Halted, Place, Stamp, Unavailable, WindowChange, Writer
from postline.adapters.formats import Writing
from postline.adapters.settings import outputs_of, within
from postline.adapters.simple.guard import guarded
from postline.adapters.simple.parcels import Packer, Parcel, Run, check_names
from postline.adapters.simple.places import Mark, Places
from postline.adapters.simple.tables import tables_under
from postline.views.plan.program import Element, Program

T = TypeVar("T")
_ROWS_ON_THE_LOOP_MAX = 2048  # So few are encoded sooner than they are handed to a thread and back.


class SimpleSink(ABC):
    """One is made for each output, whose table of settings is read as the class's `Settings`."""

    Settings: ClassVar[type[msgspec.Struct]] = msgspec.Struct
    records_max = 1000  # In a parcel.
    # Whether to note each row of a window that was delivered, so that only news is. Otherwise a restart repeats rows.
    tells_only_news = True
    needs_row_keys = False
    has_lost_rows = False  # `open` sets this to be given all of a window again. It is cleared once that is noted.
    can_clear = False  # Whether it has a `clear`.

    def __init__(self, element: Element, settings: Any) -> None:
        check_names(element)
        self.element, self.settings = element, settings
        self.title = f"The sink of {element.name}"

    async def open(self, writer: Writer) -> None:  # noqa: B027
        """Called at the start, and after each failure."""

    @abstractmethod
    async def deliver(self, parcel: Parcel) -> None:
        """Return once the other end has taken it all. After any exception it is given again."""

    async def clear(self) -> None:  # noqa: B027
        """Remove all of a window's rows at the other end, even those that this data folder knows nothing of."""

    async def probe(self) -> None:  # noqa: B027
        """Called while idle. It may fail if the other end is gone."""

    async def close(self) -> None:  # noqa: B027
        """Called in any state, even if `open` was not."""

    @classmethod
    def build(cls, name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
        tables = tables_under("outputs", settings, cls.Settings, folder)
        return Adapter(None, courier(name, program, tables, cls))


def courier(
    name: str, program: Program, tables: Mapping[str, T], make: Callable[[Element, T], SimpleSink]
) -> "Courier | None":
    """The Sink of an adapter that has these tables under `outputs`, if it has any."""
    sinks = []
    for element, table, path in outputs_of(program, tables):
        if isinstance(table, Writing):
            table.check(element, path)
        with within(*path):
            sinks.append(make(element, table))
    return Courier(name, sinks) if sinks else None


class Courier:
    """Makes a Sink of an adapter's simple sinks."""

    def __init__(self, name: str, sinks: Sequence[SimpleSink]) -> None:
        self._name = name
        self._sinks = {sink.element.name: sink for sink in sinks}
        self._packers: dict[str, Packer] = {}
        self._counted: dict[str, int] = {}  # Each stream's records, up to the last that `send` was given.
        self._unfinished: tuple[str, Parcel] | None = None
        self._unnoted: set[str] = set()  # The output of the last parcel, whose note can often go with the commit's.
        self._log_id = ""
        self._places: Places

    @property
    def outputs(self) -> Sequence[str]:
        return list(self._sinks)

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        for sink in self._sinks.values():
            await guarded(sink.title, sink.open(writer))
        self._log_id, self._places = writer.log_id, Places(writer.places, self._name)
        await self._rewind(writer)
        for name, sink in self._sinks.items():
            # A new window has a place from the start, so that it gets the deletions of whatever rows it is given.
            new = Mark(writer.commit, is_partial=True) if sink.element.is_window else Mark()
            mark = self._places.marks.setdefault(name, new)
            if mark.commit > writer.commit:
                raise Halted(
                    f"{name} was delivered up to commit {mark.commit}, and this log ends at {writer.commit}. Restore "
                    f"the whole data folder from one copy, or remove {self._places.path} to deliver everything again."
                )
            mark.epoch = writer.epoch
            mark.is_partial |= sink.has_lost_rows and sink.element.is_window
            self._places.save(name)
            self._counted[name], sink.has_lost_rows = mark.counted, False
        if self._unfinished:  # It goes again just as it was, and the sink is not up until it has gone.
            await self._hand_over(*self._unfinished)
            self._note()
        for name in self._sinks.keys() - self._packers.keys():
            self._packers[name] = await asyncio.to_thread(_packer, self._sinks[name])
        marks = self._places.marks
        return {name: Place(marks[name].commit, bool(marks[name].is_partial)) for name in self._sinks}

    async def _rewind(self, writer: Writer) -> None:
        """Restored marks are as old as the backup, so what the other end has had since is unknown."""
        marks = {name: mark for name, mark in self._places.marks.items() if name in self._sinks}
        stamps = {
            name: Stamp(mark.epoch, mark.commit, is_exact=False, can_clear=self._sinks[name].can_clear)
            for name, mark in marks.items()
        }
        for name in writer.rewind(stamps):
            sink, mark = self._sinks[name], marks[name]
            if sink.element.is_window:
                await guarded(sink.title, sink.clear())
                self._places.doubt(name)
                mark.is_partial = True
            # The next numbers may have been used, and a receiver would drop other records that came with them.
            leap = max(writer.epoch - mark.delivered, 0)
            mark.counted, mark.delivered, mark.epoch = mark.counted + leap, mark.delivered + leap, writer.epoch
            self._places.save(name)

    async def send(self, stream: str, records: pa.Table) -> None:
        delivered = self._places.marks[stream].delivered
        new = records.slice(min(delivered - self._counted[stream], records.num_rows))
        if new.num_rows:
            pack = partial(self._packers[stream].records, new, delivered + 1)
            await self._deliver(stream, await self._packed(stream, new.num_rows, pack))
        self._counted[stream] += records.num_rows

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        for change in changes:
            name, rows = change.window, change.rows.num_rows + change.deleted.num_rows
            rows += sum(former.keys.num_rows for former in change.former)
            for run in await self._packed(name, rows, partial(self._packers[name].change, change)):
                await self._deliver(name, await self._news(name, run) if self._sinks[name].tells_only_news else run)
        for name, commit in places.items():
            mark = self._places.marks[name]
            mark.commit, mark.is_partial, mark.counted = commit, False, self._counted[name]
        self._unnoted.update(places)
        self._note()

    def _note(self) -> None:
        if outputs := self._unnoted:
            self._unnoted = set()
            self._places.save(*outputs)

    async def _packed(self, output: str, rows: int, pack: Callable[[], T]) -> T:
        is_quick = rows <= _ROWS_ON_THE_LOOP_MAX and self._packers[output].is_json
        return pack() if is_quick else await asyncio.to_thread(pack)

    async def _news(self, window: str, run: Run) -> Run:
        news = []
        for row, (key, record) in enumerate(zip(run.row_keys or (), run.encoded.to_pylist(), strict=True)):
            if self._places.is_news(window, key, None if run.deletes else record):
                news.append(row)
            if row % _ROWS_ON_THE_LOOP_MAX == _ROWS_ON_THE_LOOP_MAX - 1:
                await asyncio.sleep(0)
        return run.only(news)

    async def _deliver(self, output: str, run: Run) -> None:
        sink, mark = self._sinks[output], self._places.marks[output]
        for encoded, keys in run.cut(sink.records_max):
            origin = f"{self._log_id}/{self._name}/{output}/{mark.delivered}/"
            parcel = Parcel(encoded, origin, self._packers[output].is_json, keys, run.deletes, run.has_key)
            await self._hand_over(output, parcel)

    async def _hand_over(self, output: str, parcel: Parcel) -> None:
        self._note()
        sink, self._unfinished = self._sinks[output], (output, parcel)
        await guarded(sink.title, sink.deliver(parcel))
        if parcel.row_keys and sink.tells_only_news:
            self._places.tell(output, parcel.row_keys, None if parcel.deletes else parcel.encoded.to_pylist())
        self._places.marks[output].delivered += len(parcel)
        self._unnoted.add(output)
        self._unfinished = None

    async def probe(self) -> None:
        for sink in self._sinks.values():
            await guarded(sink.title, sink.probe())

    async def close(self) -> None:
        if hasattr(self, "_places"):
            with suppress(Unavailable):
                self._note()
            self._places.close()
        for sink in self._sinks.values():
            with suppress(Unavailable, Halted):
                await guarded(sink.title, sink.close())


def _packer(sink: SimpleSink) -> Packer:
    writing = sink.settings if isinstance(sink.settings, Writing) else Writing()
    return Packer(sink.element, writing, with_keys=sink.needs_row_keys or sink.tells_only_news)
