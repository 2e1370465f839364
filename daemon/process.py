"""The daemon as a process: its threads, its listener, and the order in which it starts and stops."""

import asyncio
import gc
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

from postline.daemon.configuration import Configuration
from postline.daemon.http.api import Api
from postline.daemon.http.server import Listener, listening
from postline.daemon.service import Service, new_books
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock, Executors, run_on

_GIL_WAIT_SECONDS = 0.0005  # Python's 5 ms would be paid each time a pass or a write came back from machine code.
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
    sys.setswitchinterval(_GIL_WAIT_SECONDS)
    program, adapters = configuration.program, configuration.adapters
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(open_folder(data, program))
        executors = stack.enter_context(threads())
        api = Api(program, executors.background, configuration.show_local)
        proof_route = stack.enter_context(listener.gate.own_token(data))
        url = await stack.enter_async_context(listening([*api.routes(), proof_route], listener))
        compile_books = partial(new_books, program, adapters, configuration.show_local, DiskMemory(data))
        books = await run_on(executors.engine, compile_books)
        recovery = await run_on(executors.engine, partial(recover, folder, books, stop.is_set))
        if recovery is None or stop.is_set():
            return
        if recovery.commit:
            replayed = recovery.commit - recovery.snapshot_commit
            _logger.info("Recovered to commit %d, replaying %d from the log.", recovery.commit, replayed)
        api.service = service = Service(books, adapters, folder, recovery, Clock(), executors, configuration.log)
        gc.freeze()  # Or each full collection would pause the loop to walk the compiler's objects.
        await stack.enter_async_context(service.memory.enforced(memory_limit))
        on_ready(url)
        await service.run(stop)
        _logger.info("Stopped at commit %d.", service.loop.durable)


@contextmanager
def threads() -> Iterator[Executors]:
    with (
        ThreadPoolExecutor(1, "engine") as engine,
        ThreadPoolExecutor(1, "log") as log,
        ThreadPoolExecutor(thread_name_prefix="background") as background,
    ):
        yield Executors(engine, log, background)
