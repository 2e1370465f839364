"""The daemon as a process: its threads, its listener, and the order in which it starts and stops."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec

from postline.daemon.configuration import Configuration, import_exits
from postline.daemon.history.reports import Report
from postline.daemon.history.reviser import History
from postline.daemon.http.access import Route
from postline.daemon.http.api import Api
from postline.daemon.http.server import Listener, listening
from postline.daemon.log_settings import KEEP_ALL
from postline.daemon.service import Service, new_books
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import open_folder, other_program
from postline.daemon.storage.recovery import Recovery, recover
from postline.daemon.surroundings import Clock, Executors, run_on
from postline.views.plan.program import Program
from postline.views.sql.versions import Version

GIL_WAIT_SECONDS = 0.0005  # Python's 5 ms would be paid each time a pass or a write came back from machine code.
_PROGRESS_SECONDS = 0.5
_logger = logging.getLogger(__name__)


async def serve(
    configuration: Configuration,
    data: Path,
    listener: Listener,
    stop: asyncio.Event,
    on_ready: Callable[[str], None],
    memory_limit: int | None = None,
) -> None:
    """Run until `stop` is set. It listens from the outset, so that probes can tell recovery from death."""
    program, adapters = configuration.program, configuration.adapters
    prepare(program)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(open_folder(data, program))
        executors = stack.enter_context(threads())
        api = Api(program, executors.background, configuration.show_local)
        url = await stack.enter_async_context(answering(api.routes(), listener, data))
        compile_books = partial(new_books, program, adapters, configuration.show_local, DiskMemory(data))
        books = await run_on(executors.engine, compile_books)
        recovery = await run_on(executors.engine, partial(recover, folder, books, stop.is_set))
        if recovery is None or stop.is_set():
            return
        if recovery.commit:
            replayed = recovery.commit - recovery.snapshot_commit
            _logger.info("Recovered to commit %d, replaying %d from the log.", recovery.commit, replayed)
        is_current = books.program.fingerprint == program.fingerprint
        log = configuration.log if is_current else KEEP_ALL
        service = Service(books, adapters if is_current else None, folder, recovery, Clock(), executors, log)
        service.home = configuration.home or service.home
        gc.freeze()  # Or each full collection would pause the loop to walk the compiler's objects.
        await stack.enter_async_context(service.memory.enforced(memory_limit))
        async with _running(service, stop):
            if not is_current:
                await _finish_applying(service, configuration)
            await service.jobs.use(configuration.jobs)
            api.service = service
            on_ready(url)
        _logger.info("Stopped at commit %d.", service.loop.durable)


def prepare(program: Program) -> None:
    """Make this process ready to run it."""
    sys.setswitchinterval(GIL_WAIT_SECONDS)
    import_exits(program)


@asynccontextmanager
async def answering(routes: Iterable[Route], listener: Listener, data: Path) -> AsyncIterator[str]:
    """Listen, with an admin token in the data folder for as long, and give the URL."""
    with listener.gate.own_token(data) as proof_route:
        async with listening([*routes, proof_route], listener) as url:
            yield url


async def _finish_applying(service: Service, configuration: Configuration) -> None:
    """A crash may have come between the change to the program's folder and the change to the log."""
    fingerprint, history = service.folder.identity.attempt or ("", "")
    if fingerprint != configuration.program.fingerprint:
        raise other_program(service.folder.path)
    _logger.info("This program was being applied with --history %s, which will now be done again.", history)
    await service.reviser.apply(configuration, cast(History, history), is_dry=False)


async def apply_stopped(
    configuration: Configuration,
    data: Path,
    history: History | None,
    is_dry: bool,
    on_progress: Callable[[Mapping[str, Any]], None],
) -> Report:
    """Sinks get the differences when the service next runs."""
    import_exits(configuration.program)
    with open_folder(data, None) as folder, threads() as executors:
        first = Version(folder.identity.sources).compile()
        books = await run_on(executors.engine, partial(new_books, first, {}, False, DiskMemory(data)))
        recovery = await run_on(executors.engine, partial(recover, folder, books, bool))
        service, stop = Service(books, None, folder, recovery or Recovery(), Clock(), executors), asyncio.Event()
        async with _running(service, stop):
            applying = asyncio.create_task(service.reviser.apply(configuration, history, is_dry=is_dry))
            try:
                while (await asyncio.wait([applying], timeout=_PROGRESS_SECONDS))[1]:
                    if service.reviser.activity:
                        on_progress(msgspec.to_builtins(service.reviser.activity))
            finally:
                applying.cancel()  # After Ctrl-C.
                await asyncio.gather(applying, return_exceptions=True)
            report = applying.result()
            stop.set()
    return report


@asynccontextmanager
async def _running(service: Service, stop: asyncio.Event) -> AsyncIterator[None]:
    """Runs it during the block, and on until it stops. A failure in the block stops it."""
    running = asyncio.create_task(service.run(stop))
    try:
        yield
    except BaseException:
        stop.set()
        raise
    finally:
        await running


@contextmanager
def threads() -> Iterator[Executors]:
    with (
        ThreadPoolExecutor(1, "engine") as engine,
        ThreadPoolExecutor(1, "log") as log,
        ThreadPoolExecutor(thread_name_prefix="background") as background,
    ):
        yield Executors(engine, log, background)
