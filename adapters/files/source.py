"""The files of some inputs as a source. They are polled, which works on every file system, and are never changed."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import aclosing

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Unavailable
from postline.adapters.files.following import Follower
from postline.adapters.files.reading import Reader
from postline.adapters.files.settings import Input
from postline.adapters.files.watching import Watcher
from postline.adapters.formats.blocks import FileError
from postline.views.plan.program import Element

POLL_SECONDS = 0.05
_REST_SECONDS_MIN, _REST_SECONDS_MAX = 0.001, 2.0
_REST_FACTOR = 20  # A large folder is listed less often, so that an idle source takes little of a core.
_STEP_ARRIVALS_MAX, _STEP_SECONDS = 64, 0.002
_USUAL_RECORD_BYTES = 100
_logger = logging.getLogger(__name__)


class FileSource:
    def __init__(self, inputs: Sequence[tuple[Element, Input]]) -> None:
        windows_first = sorted(inputs, key=lambda each: not each[0].is_window)
        self._readers = {element.name: Reader(element, settings) for element, settings in windows_first}
        self._feeds: dict[str, Watcher | Follower] = {}
        self._polling_seconds = 0.0  # Of CPU time, in this round.
        self._busy = threading.Lock()  # A cancelled step runs on in its thread, and its files must stay open.

    @property
    def inputs(self) -> Sequence[str]:
        return list(self._readers)

    async def connect(self, progress: Mapping[str, int]) -> None:
        await self.close()
        for name, reader in self._readers.items():
            watch, follow = reader.settings.watch, reader.settings.follow
            if watch:
                self._feeds[name] = Watcher(reader, watch, progress)
            elif follow:
                self._feeds[name] = Follower(reader, follow, progress)
            if not (folder := watch or (follow and follow.parent)) or not folder.is_dir():
                raise Unavailable(f"There is no folder {folder}, from which {name} is read.")

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        """A file that has not settled in the time that it should take is still being written, and is left."""
        for is_window in (True, False) if streams else (True,):
            names = [name for name, reader in self._readers.items() if reader.element.is_window == is_window]
            for is_last in (False, True):
                for name in names:
                    async with aclosing(self._poll(name)) as arrivals:
                        async for arrival in arrivals:
                            yield arrival
                if not (names := [name for name in names if self._feeds[name].waiting]):
                    break
                if not is_last:
                    await asyncio.sleep(max(self._readers[name].settings.settle_seconds for name in names) + 0.002)
            for name in names:
                _logger.warning("Still being written, for %s: %s.", name, ", ".join(self._feeds[name].waiting))

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        """After records it looks again at once, and then ever less often."""
        rest = 0.0
        while True:
            self._polling_seconds, is_idle = 0.0, True
            for name in self._readers:
                async with aclosing(self._poll(name)) as arrivals:
                    async for arrival in arrivals:
                        is_idle = False
                        yield arrival
            longest = min(max(POLL_SECONDS, _REST_FACTOR * self._polling_seconds), _REST_SECONDS_MAX)
            rest = min(2 * rest or _REST_SECONDS_MIN, longest) if is_idle else 0.0
            await asyncio.sleep(rest)

    def lag(self) -> Mapping[str, int]:
        """Reckoned from the bytes that wait, since records are not counted until they are read."""
        unread = {name: feed.unread_bytes for name, feed in self._feeds.items()}
        return {name: -(-unread.get(name, 0) // _USUAL_RECORD_BYTES) for name in self._readers}

    def behind(self) -> Mapping[str, str]:
        return {name: name for name, feed in self._feeds.items() if feed.unread_bytes}

    async def close(self) -> None:
        feeds, self._feeds = self._feeds, {}

        def close_all() -> None:
            with self._busy:
                for feed in feeds.values():
                    feed.close()

        await asyncio.to_thread(close_all)

    async def _poll(self, name: str) -> AsyncGenerator[Arrival, None]:
        arrivals, is_over = self._feeds[name].poll(), False
        while not is_over:
            try:
                some, is_over = await asyncio.to_thread(self._step, arrivals)
            except (OSError, FileError) as error:
                raise Unavailable(f"The files of {name} cannot be read: {error}") from None
            for arrival in some:
                yield arrival

    def _step(self, arrivals: Generator[Arrival, None, None]) -> tuple[list[Arrival], bool]:
        """Small files are handed over many at a time. Also gives whether the poll is over."""
        some, until, started = [], time.monotonic() + _STEP_SECONDS, time.thread_time()
        with self._busy:
            for arrival in arrivals:
                if arrival.parts or arrival.progress:
                    some.append(arrival)
                if len(some) >= _STEP_ARRIVALS_MAX or time.monotonic() > until:
                    return some, False
        self._polling_seconds += time.thread_time() - started
        return some, True
