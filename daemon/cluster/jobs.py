"""Jobs in a cluster. The head's owner runs them, and their state is in shared storage, where the next one finds it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator
from functools import partial
from typing import Literal, TypeVar

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Part
from postline.daemon.cluster import gathering
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.portions import JobPart
from postline.daemon.http.replies import Refusal
from postline.daemon.jobs import sql
from postline.daemon.jobs.controller import Jobs
from postline.daemon.jobs.failures import StepFailure
from postline.daemon.jobs.ledger import Ledger, Tally, Token
from postline.daemon.jobs.local_ledger import OUTCOMES, REASONS_MAX, LocalLedger
from postline.daemon.jobs.values import Values
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.service import Service
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element, Program

T = TypeVar("T")
_CONFIRMING_SECONDS_MAX = 30.0


class Inquiry(msgspec.Struct):
    """What a job asks of one shard. The answer is None, or else words."""

    about: Literal["posted", "backlog", "totals"]
    token: Token | None = None
    source: str = ""


def cluster_jobs(service: Service, context: Context) -> Jobs:
    ledger: Ledger = _SplitLedger(context) if context.settings.is_split else LocalLedger(service)
    store = _SharedStore(context, asyncio.get_running_loop())
    return Jobs(Workplace(ledger, store, service.loop.clock, service.loop.executors.background, 0))


class _SharedStore:
    """A job notes a step before it starts it. So a former owner, which cannot write here, starts no command."""

    def __init__(self, context: Context, loop: asyncio.AbstractEventLoop) -> None:
        self._context, self._storage, self._loop = context, context.storage, loop

    def names(self, job: str) -> list[str]:
        return self._storage.names(f"jobs/{job}")

    def read(self, job: str, name: str) -> bytes | None:
        return self._storage.read(f"jobs/{job}/{name}")

    def write(self, job: str, name: str, content: bytes) -> None:
        self._confirm()
        self._storage.write(f"jobs/{job}/{name}", content)

    def remove(self, job: str, name: str) -> None:
        self._confirm()
        self._storage.remove(f"jobs/{job}/{name}")

    def _confirm(self) -> None:
        confirming = self._context.membership.confirm(self._context.settings.head)
        if not asyncio.run_coroutine_threadsafe(
            asyncio.wait_for(confirming, _CONFIRMING_SECONDS_MAX), self._loop
        ).result():
            raise OSError("another member runs the jobs now")


class _SplitLedger:
    """It reads only once every shard's totals have reached the format shard, so a step sees all that came before it."""

    def __init__(self, context: Context) -> None:
        self._context, self._asker = context, sql.Asker(partial(gathering.standpoint, context))

    @property
    def program(self) -> Program:
        return self._context.programs.layout.program

    async def post(self, token: Token, content: int, input: Element, parts: Iterator[Part]) -> Tally:
        rows, counts, reasons = Counter[str](), dict[str, dict[str, int]](), dict[str, None]()

        def worst() -> dict[str, int]:
            return max(counts.values(), key=lambda each: (each["rejected"], each["parked"]), default={})

        def next_of(shard: str) -> JobPart:
            return JobPart(token, content, rows[shard], counts.get(shard, {}) if input.common_key else worst())

        while part := await run_on(self._context.background, partial(next, parts, None)):
            posted = await _failing(gathering.post(self._context, input, part, next_of)) if part.decoded.records else {}
            for shard, (receipt, own) in posted.items():
                if receipt.failure:
                    raise StepFailure(receipt.failure)
                rows[shard] += len(part.decoded.records if own is None else own)
                if receipt.tally:
                    counts[shard] = receipt.tally.counts
                    reasons |= dict.fromkeys(receipt.tally.reasons[: REASONS_MAX - len(reasons)])
        if input.common_key:
            return Tally({name: sum(each[name] for each in counts.values()) for name in OUTCOMES}, [*reasons])
        return Tally(dict.fromkeys(OUTCOMES, 0) | worst(), [*reasons])

    async def has_posted(self, token: Token) -> bool:
        return bool(await self._inquire(Inquiry("posted", token)))

    async def query(self, text: str, values: Values) -> tuple[int, bytes]:
        await self._await_totals()
        return await self._asker.query(text, values)

    async def rows(self, window: Element) -> tuple[int, pa.Table]:
        await self._await_totals()
        commit, tables = await gathering.standpoint(self._context).source([window.name])
        return commit, tables[window.name]

    async def backlog(self, source: str) -> str | None:
        return await self._inquire(Inquiry("backlog", source=source))

    async def _await_totals(self) -> None:
        if problem := await self._inquire(Inquiry("totals")):
            raise StepFailure(problem)

    async def _inquire(self, inquiry: Inquiry) -> str | None:
        """The first answer that any shard has."""
        peers, shards = self._context.peers, self._context.settings.shards
        answers: dict[str, str | None] = await _failing(peers.call_each(shards, "/inquiry", inquiry, str | None))
        return next(filter(None, answers.values()), None)


async def _failing(call: Awaitable[T]) -> T:
    try:
        return await call
    except Refusal as refusal:
        raise StepFailure(str(refusal)) from None
