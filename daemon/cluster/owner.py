"""A shard on the member that leads it: an ordinary service, and what that has to do for the rest of the cluster."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from postline.adapters.contract import Adapter
from postline.daemon.cluster.board import BoardReader, BoardWriter
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.jobs import cluster_jobs
from postline.daemon.cluster.portions import Poster
from postline.daemon.cluster.programs import Applied, layout_of
from postline.daemon.cluster.replica import Lost
from postline.daemon.cluster.settings import FORMAT_SHARD
from postline.daemon.cluster.shared_files import fetch_places, share_places
from postline.daemon.cluster.standby import Standby
from postline.daemon.cluster.totals import TOTALS, Totals, TotalsSink
from postline.daemon.configuration import Configuration
from postline.daemon.edges import end
from postline.daemon.errors import UserError
from postline.daemon.history.reports import Report
from postline.daemon.http.replies import Refusal
from postline.daemon.service import Service
from postline.daemon.storage.transfer import read_places
from postline.daemon.storage.unmet import UNMET
from postline.daemon.surroundings import run_on

_NOTE_SECONDS, _PLACES_SECONDS, _LOOK_SECONDS = 0.25, 1.0, 0.1
_logger = logging.getLogger(__name__)


def configuration_of(shard: str, whole: Configuration, context: Context) -> Configuration:
    """With new adapters."""
    layout = layout_of(whole)
    program, adapters = layout.program_of(shard), layout.adapters_of(shard)
    if layout.split and layout.split.partials and shard != FORMAT_SHARD:
        adapters[TOTALS] = Adapter(None, TotalsSink(int(shard), layout.split, context.peers))
    return replace(whole, program=program, adapters=adapters, jobs=whole.jobs if shard == layout.settings.head else {})


class Owner:
    def __init__(
        self, shard: str, context: Context, standby: Standby, applied: Applied, configuration: Configuration
    ) -> None:
        """The standby has taken over the log, and caught up with it."""
        self.shard, self.applied, self._context, self._configuration = shard, applied, context, configuration
        self._log, self._replica, loop = standby.log, standby.replica, standby.service.loop
        folder, recovery = replace(standby.service.folder, epoch=standby.log.epoch), standby.recovery
        (folder.path / UNMET).unlink(missing_ok=True)  # Other owners have met the sinks since.
        self.service = Service(
            loop.books, configuration.adapters, folder, recovery, loop.clock, loop.executors, loop=loop
        )
        self.service.home, self.service.other_problems = context.programs.home, self._problems
        self.poster = Poster(self.service)
        if shard == context.settings.head:
            self.service.jobs = cluster_jobs(self.service, context)
        self.totals = Totals(loop, context.settings.count, recovery.progress.get(TOTALS, {}))
        if shard == FORMAT_SHARD:
            loop.is_whole = self.totals.is_whole
        for delivery in (each for each in self.service.deliveries if each.name == TOTALS):
            delivery.advance_places(loop.durable)  # The last owner may not have told of its new program.
        self.board = BoardReader(context.partition(None), recovery.progress, self.poster.post)
        self.board_writer = BoardWriter(context.partition(None))
        self.in_turn = asyncio.Lock()  # On the head: for each post to the board, and each apply.
        self.jobs_problem: str | None = None
        self._outcome: tuple[str, Report | str] | None = None  # Of the last program that it tried to go on to.

    def _problems(self) -> Iterator[str | None]:
        yield from (self._replica.problem, self.board.connection.problem)
        if self._outcome and self._outcome[0] == self._context.programs.last.id and isinstance(self._outcome[1], str):
            yield f"It has refused the program that was last applied: {self._outcome[1]}"

    async def run(self, stop: asyncio.Event) -> None:
        """Until it has stopped cleanly. Raises Lost."""
        await self._load_jobs()
        serving = asyncio.create_task(self.service.run(stop))
        chores = [self._keep_noting(), self._keep_sharing_places(), self._keep_current()]
        tasks = [*map(asyncio.create_task, chores)]
        tasks += [asyncio.create_task(self.board.run())] if self._context.settings.is_split else []
        try:
            async with self.service.memory.enforced(self._context.memory_limit):
                while not serving.done():
                    await asyncio.wait([serving], timeout=_LOOK_SECONDS)
                    if stop.is_set():
                        await end(tasks)
                    for task in (task for task in tasks if task.done() and not task.cancelled()):
                        task.result()
                    if not self._context.membership.owns(self.shard) or (stop.is_set() and self._replica.problem):
                        raise Lost
                serving.result()
            await self._share_places()
        finally:
            self._log.abandon()
            await end([serving, *tasks])
            await asyncio.gather(serving, *tasks, return_exceptions=True)
            self.board_writer.close()

    async def outcome(self, applied_id: str) -> Report | str | None:
        """Wait until it has gone on to a program, or has given its reason not to. An earlier owner left no report."""
        programs = self._context.programs
        await programs.changed.until(lambda: programs.last.id != applied_id or self._is_settled())
        return self._outcome[1] if self._outcome and self._outcome[0] == applied_id else None

    async def await_totals(self, commit: int) -> bool:
        """Wait until the format shard has this shard's totals as of a commit, or cannot be reached. Say which."""
        for delivery in (each for each in self.service.deliveries if each.name == TOTALS):
            await delivery.flush(commit)
            return (delivery.delivered or 0) >= commit
        return True

    async def _load_jobs(self) -> None:
        """Not while the storage is away, since a job that fails to read its state never tries again."""
        try:
            if self._configuration.jobs:
                await run_on(self._context.background, partial(self._context.storage.names, "jobs"))
        except OSError as error:
            self.jobs_problem = f"The jobs wait for their state: {error}"
        else:
            await self.service.jobs.use(self._configuration.jobs)
            self.jobs_problem = None

    async def _keep_current(self) -> None:
        programs = self._context.programs
        while self.jobs_problem:
            await asyncio.sleep(_PLACES_SECONDS)
            await self._load_jobs()
        while True:
            await programs.changed.until(lambda: not self._is_settled())
            last = programs.last
            configuration = configuration_of(self.shard, await programs.configuration(last), self._context)
            try:
                if self.shard == FORMAT_SHARD and not await self._have_others_taken(last):
                    continue
                self._outcome = last.id, await self.service.reviser.apply(configuration, last.history, is_dry=False)
                self.applied = last
            except (UserError, OSError) as error:
                _logger.error("Shard %s keeps its program. %s", self.shard, error)
                self._outcome = last.id, str(error)
            programs.changed.notify()

    def _is_settled(self) -> bool:
        return self._context.programs.last.id in (self.applied.id, self._outcome and self._outcome[0])

    async def _have_others_taken(self, last: Applied) -> bool:
        """The format shard goes last, so that totals can be read by the old rules until there are new ones."""
        context = self._context
        outcomes: dict[str, Report | str | None]
        try:
            outcomes = await context.peers.call_each(
                context.settings.shards[:-1], "/outcome", last.id, Report | str | None
            )
        except Refusal:
            await asyncio.sleep(_PLACES_SECONDS)
            return False
        for outcome in outcomes.values():
            if isinstance(outcome, str):
                raise UserError(outcome)
        return context.programs.last.id == last.id

    async def _keep_noting(self) -> None:
        """Tell the standby how far the sinks have come."""
        loop, deliveries, log = self.service.loop, self.service.deliveries, self._log
        while True:
            earlier = loop.durable
            await asyncio.sleep(_NOTE_SECONDS)
            if self._context.membership.standby_url(self.shard):
                log.delivered = min((each.needs_log_after for each in deliveries), default=loop.durable)
                for delivery in deliveries:
                    delivery.advance_places(earlier)
                if earlier == loop.durable and log.delivered != self._replica.mirror.position.delivered:
                    await log.tell_delivered()

    async def _keep_sharing_places(self) -> None:
        shared: object = []
        while True:
            await asyncio.sleep(_PLACES_SECONDS)
            with suppress(FileNotFoundError):
                stamps = [(path, path.stat().st_mtime_ns) for path in self.service.folder.places.iterdir()]
                if stamps != shared and await self._share_places():
                    shared = stamps

    async def _share_places(self) -> bool:
        folder = self.service.folder
        try:
            if places := read_places(folder.path):
                await run_on(
                    self._context.background, partial(share_places, self._context.storage, folder.log_id, places)
                )
        except OSError as error:
            _logger.warning("The sinks' places cannot be shared, so a next owner would send more again: %s", error)
            return False
        return True


async def take_over(shard: str, context: Context, standby: Standby) -> None:
    """Raises Lost."""
    folder = standby.service.folder
    await standby.log.take_over()
    await standby.catch_up()
    try:
        await run_on(context.background, partial(fetch_places, context.storage, folder.log_id, folder.path))
    except (OSError, msgspec.DecodeError) as error:
        _logger.warning("The sinks' places cannot be fetched, so some may send records again: %s", error)
