"""Pages of live windows. Those who read a window share one copy of it, which is renewed no faster than its cost allows.

So however many watch a window of millions of rows, and however often they ask, copying takes under a tenth of the time.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import msgspec
import pyarrow as pa

from postline.daemon.commits import size_of
from postline.daemon.query.limits import WAITING_MAX, QueryError
from postline.daemon.query.paging import Arrangement, Asked, Choice, Order, Term, choice_of
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element

REST_PER_COST = 9
KEPT_SECONDS = 60.0  # After a copy's last use.
SMALL_BYTES = 1 << 20  # A smaller copy is renewed whenever there is a newer commit.
_ARRANGEMENTS_MAX = 2
Read = Callable[[], Awaitable[tuple[int, pa.Table]]]  # Gives a durable commit, and all of a window's rows at it.


class Page(msgspec.Struct):
    commit: int
    rows_in_all: int
    matching: int
    rows: list[msgspec.Raw]
    sums: dict[str, str] | None
    renewed_in_seconds: float  # Until then, asking again gives the same commit.


@dataclass
class _Kept:
    arrangement: Arrangement
    cost_seconds: float = 0.0  # Of its dearest page.


@dataclass
class _Copy:
    window: Element
    commit: int
    rows: pa.Table
    begun_at: float
    made_at: float
    kept: dict[tuple[tuple[Term, ...], tuple[Order, ...]], _Kept] = field(default_factory=dict)

    def rest_seconds(self, now: float) -> float:
        if size_of(self.rows) < SMALL_BYTES:
            return 0.0
        cost_seconds = self.made_at - self.begun_at + sum(each.cost_seconds for each in self.kept.values())
        return max(0.0, self.begun_at + (1 + REST_PER_COST) * cost_seconds - now)


@dataclass
class _Desk:
    """Where one window's readers take turns."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    copy: _Copy | None = None
    expiry: asyncio.TimerHandle | None = None

    def clear(self) -> None:
        self.copy = None


class Pager:
    def __init__(self, background: Executor, steady: Callable[[], float] = time.monotonic) -> None:
        self._background, self._steady = background, steady
        self._desks: dict[str, _Desk] = {}

    async def page(self, window: Element, asked: Asked, latest_commit: int, read: Read) -> Page:
        choice = await run_on(self._background, partial(choice_of, window, asked))
        desk = self._desks.setdefault(window.name, _Desk())
        if desk.waiting >= WAITING_MAX:
            raise QueryError(f"{WAITING_MAX} readers are waiting for pages of {window.name}. Ask again later.", 429)
        desk.waiting += 1
        try:
            await desk.turn.acquire()
        finally:
            desk.waiting -= 1
        # Arrow's work cannot be called off, so a reader who leaves still holds the turn until it ends.
        serving = asyncio.ensure_future(self._serve(desk, asked, choice, latest_commit, read))
        serving.add_done_callback(partial(_end_turn, desk))
        return await asyncio.shield(serving)

    def forget(self) -> None:
        """Give up every copy."""
        for desk in self._desks.values():
            desk.clear()

    async def _serve(self, desk: _Desk, asked: Asked, choice: Choice, latest_commit: int, read: Read) -> Page:
        start = self._steady()
        if not _will_do(desk.copy, choice.window, asked, latest_commit, start):
            desk.clear()  # First, so that there are never two.
        copy = desk.copy = desk.copy or _Copy(choice.window, *await read(), start, self._steady())
        return await run_on(self._background, partial(self._page_of, copy, asked, choice))

    def _page_of(self, copy: _Copy, asked: Asked, choice: Choice) -> Page:
        start, key = self._steady(), (asked.where, asked.sort)
        kept = copy.kept[key] = copy.kept.pop(key) if key in copy.kept else _Kept(Arrangement(copy.rows, choice))
        if len(copy.kept) > _ARRANGEMENTS_MAX:
            del copy.kept[next(iter(copy.kept))]
        rows, sums = kept.arrangement.page(asked.offset, asked.limit), kept.arrangement.sums if asked.sums else None
        kept.cost_seconds = max(kept.cost_seconds, self._steady() - start)
        rest_seconds = round(copy.rest_seconds(self._steady()), 3)
        return Page(copy.commit, copy.rows.num_rows, kept.arrangement.count, rows, sums, rest_seconds)


def _will_do(copy: _Copy | None, window: Element, asked: Asked, latest_commit: int, now: float) -> bool:
    if copy is None or copy.window is not window:  # Another program has other elements.
        return False
    return copy.commit >= latest_commit or copy.commit == asked.commit or copy.rest_seconds(now) > 0


def _end_turn(desk: _Desk, served: asyncio.Future[Page]) -> None:
    if not served.cancelled():
        served.exception()  # Or one whose reader has left would be logged.
    if desk.expiry:
        desk.expiry.cancel()
    desk.expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, desk.clear)
    desk.turn.release()
