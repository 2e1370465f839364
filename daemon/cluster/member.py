"""A member as a process: it listens, joins its group, and runs the shards that the plan gives it."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from pathlib import Path

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.lasting import lasting_topic
from postline.adapters.secrets import concealed
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.http.dispatch import Dispatcher
from postline.daemon.cluster.http.routes import routes
from postline.daemon.cluster.http.status import obstacles
from postline.daemon.cluster.membership import Membership
from postline.daemon.cluster.peers import Peers
from postline.daemon.cluster.programs import Programs, layout_of
from postline.daemon.cluster.settings import ClusterSettings
from postline.daemon.cluster.shard import Shard
from postline.daemon.cluster.shared_storage import SharedStorage
from postline.daemon.configuration import Configuration
from postline.daemon.edges import end
from postline.daemon.errors import UserError
from postline.daemon.http.server import Listener
from postline.daemon.http.tokens import tokens_in
from postline.daemon.process import answering, prepare
from postline.daemon.storage.files import make_folder
from postline.daemon.storage.folder import IDENTITY, SHARDS, locked, make_private
from postline.daemon.surroundings import Backoff, unless

_LOOK_SECONDS = 0.05
_logger = logging.getLogger(__name__)


async def serve(
    configuration: Configuration,
    data: Path,
    listener: Listener,
    stop: asyncio.Event,
    on_ready: Callable[[str], None],
    memory_limit: int | None = None,
) -> None:
    """As `process.serve`. It is ready once its shards are."""
    settings = layout_of(configuration).settings
    storage = SharedStorage(settings.storage, settings.group)
    programs = Programs(configuration, storage)
    token = _checked(configuration, programs, data, listener)
    prepare(configuration.program)
    try:
        await asyncio.to_thread(storage.prepare, is_first_start=not (data / SHARDS).exists())
        await programs.begin()
    except OSError as error:
        raise UserError(f"Shared storage cannot be used: {concealed(str(error))}") from None
    async with AsyncExitStack() as stack:
        make_folder(data / SHARDS)
        make_private(data)
        stack.enter_context(locked(data, f"Another Postline is running on {data}. Give each member its own --data."))
        membership = Membership(settings, token, [path.name for path in (data / SHARDS).iterdir()])
        peers = Peers(settings, membership, token)
        stack.push_async_callback(peers.close)
        background = stack.enter_context(ThreadPoolExecutor(thread_name_prefix="background"))
        context = Context(settings, data, memory_limit, membership, peers, storage, programs, background, stop)
        member = _Member(context, configuration.show_local)
        url = await stack.enter_async_context(answering(routes(member.dispatcher), listener, data))
        try:
            with suppress(asyncio.CancelledError):
                context.topic_id = await unless(stop, _topic_id(settings))
            if not stop.is_set():
                await member.run(settings.url or url, lambda: on_ready(url))
        except Halted as halt:
            raise UserError(str(halt)) from None


def _checked(configuration: Configuration, programs: Programs, data: Path, listener: Listener) -> str:
    """Returns the token that members send each other."""
    settings = layout_of(configuration).settings
    if (data / IDENTITY).exists():
        raise UserError(f"{data} is the data folder of a single service. Give a member an empty one, with --data.")
    if configuration.show_local and settings.is_split:
        raise UserError("--show-local needs a cluster of one shard.")
    with suppress(ValueError):
        if not settings.url and ip_address(listener.address.host).is_unspecified:
            raise UserError(f"The others cannot reach this member at {listener.address.host}. Set cluster.url.")
    if not (tokens := tokens_in(programs.home.environment, "POSTLINE_ADMIN_TOKEN")):
        raise UserError("Members know each other by POSTLINE_ADMIN_TOKEN. Give all the same: openssl rand -hex 32")
    return tokens[0]


async def _topic_id(settings: ClusterSettings) -> str:
    backoff, problem = Backoff(), None
    while True:
        try:
            partitions, topic_id = await lasting_topic(settings.access, settings.topic, settings.partitions)
        except Unavailable as error:
            if problem != (problem := str(error)):
                _logger.warning("The cluster's log cannot be reached, and will be tried again: %s", error)
            await backoff.wait()
            continue
        if partitions != settings.partitions:
            raise UserError(
                f"{settings.topic} has {partitions} partitions, so its cluster does not have {settings.count} shards. "
                "That number cannot change. Put it back, or begin another cluster under another group."
            )
        return topic_id


class _Member:
    def __init__(self, context: Context, shows_local: bool) -> None:
        self._context = context
        self._shards: dict[str, Shard] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self.dispatcher = Dispatcher(context, self._shards, shows_local)

    async def run(self, url: str, on_ready: Callable[[], None]) -> None:
        """It leaves the group as soon as its sinks are flushed, so that no takeover waits for a last snapshot."""
        context, announce = self._context, True
        chores = [*map(asyncio.create_task, [context.membership.run(url), context.programs.watch()])]
        try:
            while not context.stop.is_set():
                self._follow_plan()
                if announce and not obstacles(self.dispatcher):
                    announce = False
                    on_ready()
                await asyncio.sleep(_LOOK_SECONDS)
                _check(chores)
            for shard in self._shards.values():
                shard.stop.set()
            while any(each.owner and not each.owner.service.flushed.is_set() for each in self._shards.values()):
                await asyncio.sleep(_LOOK_SECONDS)
            await end(chores)
            await asyncio.gather(*self._running.values())
        finally:
            await end([*chores, *self._running.values()])
        _logger.info("Stopped.")

    def _follow_plan(self) -> None:
        for name in self._context.settings.shards:
            if name in self._running and self._running[name].done():
                del self._shards[name]
                self._running.pop(name).result()
            if not self._context.membership.runs(name):
                if name in self._shards:
                    self._shards[name].stop.set()
            elif name not in self._shards:
                self._shards[name] = Shard(name, self._context)
                self._running[name] = asyncio.create_task(self._shards[name].run())


def _check(tasks: list[asyncio.Task[None]]) -> None:
    for task in (task for task in tasks if task.done()):
        task.result()
