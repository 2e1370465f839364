"""A batch's passes: windows first, then streams in the order given. One thread reads and decodes the files ahead."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Source
from postline.adapters.files.reading import InputFile
from postline.daemon.batch.request import Batch
from postline.daemon.errors import UserError
from postline.views.events import Time

_READ_AHEAD = 48  # Chunks: enough to keep the reader busy while the program compiles.
Post = Callable[[Arrival, Time], None]
T = TypeVar("T")


class Passes:
    """`advance` is told how many of the files' bytes have been posted."""

    def __init__(self, batch: Batch, advance: Callable[[int], None], stack: ExitStack) -> None:
        self._batch, self._advance, self._stack = batch, advance, stack
        self._stamps = self._file_stamps()
        self._arrivals = stack.enter_context(_ahead(_arrivals(batch.files)))
        self._now = 0
        self._previewed: list[tuple[Arrival | None, int, Time]] | None = None

    def preview(self, take: Post) -> None:
        """Read the passes before they are posted. What cannot be read twice, as from a pipe, is kept in memory."""
        previewed, can_reread = [], all(file.path.is_file() for file in self._batch.files)

        def note(arrival: Arrival, time: Time, is_of_file: bool) -> None:
            take(arrival, time)
            previewed.append((None if is_of_file and can_reread else arrival, len(arrival.events), time))

        self._read(note, closes=True)
        self._previewed = previewed

    def post(self, post: Post, *, closes: bool) -> None:
        """If it `closes`, a last pass closes every bucket."""
        if self._previewed is None:
            self._read(lambda arrival, time, _: post(arrival, time), closes=closes)
            return
        files = self._batch.files if any(kept is None for kept, *_ in self._previewed) else ()
        for file in files:
            file.notes.clear()
        again = self._stack.enter_context(_ahead(_arrivals(files)))
        for kept, size, moment in self._previewed:
            arrival = kept or next(again, (None,))[0]
            if not arrival or len(arrival.events) != size or (not kept and self._file_stamps() != self._stamps):
                raise UserError("--spark reads each file twice, and one has changed meanwhile. Run it on a copy.")
            post(arrival, moment)
        deque(again, maxlen=0)  # For the notes on the last lines.

    def _file_stamps(self) -> list[tuple[int, int]]:
        return [(status.st_size, status.st_mtime_ns) for status in (file.path.stat() for file in self._batch.files)]

    def _read(self, post: Callable[[Arrival, Time, bool], None], *, closes: bool) -> None:
        _read_sources(self._batch.window_sources, lambda arrival: post(arrival, self._time(), False))
        for arrival, done in self._arrivals:
            post(arrival, self._time(), True)
            self._advance(done)
        _read_sources(self._batch.stream_sources, lambda arrival: post(arrival, self._time(), False))
        if closes:
            post(Arrival({}), self._time(is_final=True), False)

    def _time(self, *, is_final: bool = False) -> Time:
        self._now = max(self._now, time.time_ns() // 1000)
        return Time(self._now, is_final=is_final)


def _read_sources(sources: Sequence[tuple[str, Source]], post: Callable[[Arrival], None]) -> None:
    for name, source in sources:
        from postline.daemon.batch.adapters import read_source

        read_source(name, source, post)


def _arrivals(files: Sequence[InputFile]) -> Iterator[tuple[Arrival, int]]:
    before = 0
    for file in sorted(files, key=lambda each: not each.element.is_window):
        for part, done in file.parts():
            yield Arrival({file.element.name: part}), before + done
        before += file.size


@contextmanager
def _ahead(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """The same items, made on a thread of their own from now on."""
    thread = ThreadPoolExecutor(1, "read")

    def order() -> Future[T | None]:
        return thread.submit(lambda: next(items, None))

    def collect(coming: deque[Future[T | None]]) -> Iterator[T]:
        while (item := coming.popleft().result()) is not None:
            coming.append(order())
            yield item

    try:
        yield collect(deque(order() for _ in range(_READ_AHEAD)))
    finally:
        thread.shutdown(cancel_futures=True)
