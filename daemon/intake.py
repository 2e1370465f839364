"""Intake: reads the adapters' sources into the commit loop.

Events must not overtake reference data that already exists. So whenever a source of windows has yet to read them to
their end, at the start or after a failure, the streams of every source wait. Posts over HTTP never do.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Halted, Source
from postline.adapters.holdings import Comparing
from postline.daemon.bounds import Awaited
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.commits import Progress
from postline.daemon.connection import Connection
from postline.daemon.copying import nothing, read_window
from postline.daemon.diagnostic_context import working_on
from postline.daemon.entry import Entry
from postline.daemon.surroundings import Signal
from postline.views.plan.program import Program


class Intake:
    def __init__(self, program: Program, sources: Mapping[str, Source], loop: CommitLoop, progress: Progress) -> None:
        self.loop = loop
        self.changed = Signal()
        self.windows = {element.name for element in program.inputs if element.is_window}
        self.feeds = [Feed(name, source, self, progress.get(name, {})) for name, source in sources.items()]
        self.orphans = {key: name for name in progress.keys() - sources.keys() for key in progress[name]}

    def awaited(self) -> list[str]:
        """The sources whose windows are still to be read."""
        return [feed.name for feed in self.feeds if feed.owes_windows]


class Feed:
    """One source's part in the intake."""

    def __init__(self, name: str, source: Source, intake: Intake, progress: Mapping[str, int]) -> None:
        self.name = name
        self.source = source
        self.connection = Connection(f"Source {name}", intake.changed)
        self._intake = intake
        self._progress = dict(progress)
        self._has_windows = not intake.windows.isdisjoint(source.inputs)
        self._has_streams = not intake.windows.issuperset(source.inputs)
        self.owes_windows = self._has_windows
        self._holds_arrival = False  # One that the source has handed over, and that is not yet queued.
        self._is_connected = False
        self._holdings = _Holdings(intake.loop)
        if isinstance(source, Comparing):
            source.compare_with(self._holdings)

    def awaited(self, *, is_submitting: bool) -> list[Awaited]:
        """Where it has records that are not yet queued, or may have."""
        if not self._is_connected or self.held_by() or (self._holds_arrival and not is_submitting):
            return [Awaited(self.name, name, None) for name in self.source.inputs]
        return [Awaited(self.name, name, partition) for partition, name in self.source.behind().items()]

    def held_by(self) -> list[str]:
        """The other sources for whose windows this one's streams wait."""
        return [name for name in self._intake.awaited() if name != self.name and self._has_streams]

    async def run(self) -> None:
        working_on(adapter=self.name, commit=lambda: self._intake.loop.durable)
        await self.connection.maintain(self._serve, self._close)

    async def _serve(self) -> None:
        await self.source.connect(dict(self._progress))
        self._is_connected = True
        self.connection.mark_up()
        await self._submit_all(self.source.read_waiting(streams=False))
        self.owes_windows = False
        self._intake.changed.notify()
        await self._intake.changed.until(lambda: not self.held_by())
        await self._submit_all(self.source.follow())

    async def _submit_all(self, arrivals: AsyncGenerator[Arrival, None]) -> None:
        async with aclosing(arrivals):
            async for arrival in arrivals:
                self._refuse_rereading(arrival)
                self._holds_arrival = True
                if not self._intake.windows.issuperset(arrival.parts):
                    await self._intake.changed.until(lambda: not self.held_by())
                self._holdings.last_receipt = receipt = await self._intake.loop.submit(arrival, self.name)
                if arrival.on_durable:
                    receipt.add_done_callback(partial(_tell_durable, arrival.on_durable))
                self._holds_arrival = False
                self._progress.update(arrival.progress)
                self.connection.backoff.reset()

    def _refuse_rereading(self, arrival: Arrival) -> None:
        """Progress is kept by adapter, so a renamed one would post its topics a second time."""
        if reread := arrival.progress.keys() & self._intake.orphans.keys() - self._progress.keys():
            key = min(reread)
            raise Halted(
                f"{key} was read by an adapter named {self._intake.orphans[key]}, and reading it from the start would "
                "post its records twice. Give this adapter that name again, or read a topic with another name."
            )

    async def _close(self) -> None:
        self.owes_windows = self._has_windows
        self._is_connected = self._holds_arrival = False
        await self.source.close()


class _Holdings:
    """The engine's windows, as one source sees them."""

    def __init__(self, loop: CommitLoop) -> None:
        self.last_receipt: asyncio.Future[tuple[int, Entry]] | None = None
        self._loop = loop
        self._seen_commit = -1

    async def rows(self, window: str, keys: pa.RecordBatch | None = None) -> pa.Table:
        await self._settle()
        return (await read_window(self._loop, window, keys, nothing))[1]

    async def missing_keys(self, window: str) -> pa.Table:
        await self._settle()
        return (await self._loop.read(lambda books: books.engine.missing_keys(window)))[1]

    async def wait_for_commit(self, seconds: float) -> None:
        await self._loop.changed.within(seconds, lambda: self._loop.durable > self._seen_commit)
        self._seen_commit = self._loop.durable

    async def _settle(self) -> None:
        """A reader may overtake an arrival that is still queued."""
        if self.last_receipt:
            await asyncio.wait([self.last_receipt])  # A plain await would cancel the receipt along with this task.


def _tell_durable(on_durable: Callable[[], None], _: object) -> None:
    on_durable()
