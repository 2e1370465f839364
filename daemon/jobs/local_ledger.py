"""The books of the service in this process, as a job sees them.

A step's marks are committed with its records, as a source's progress is:

    run, content     whose they are
    rows             how many records have been committed
    after            a commit before the one that holds the last part
    posted, …        the outcomes of the parts before the last. Those of the last are read from the log.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from postline.adapters.arrivals import Arrival, Part
from postline.daemon.connection import State
from postline.daemon.copying import nothing, read_window
from postline.daemon.entry import Entry
from postline.daemon.intake import Feed
from postline.daemon.jobs import sql
from postline.daemon.jobs.controller import Jobs
from postline.daemon.jobs.failures import StepFailure
from postline.daemon.jobs.ledger import Tally, Token
from postline.daemon.jobs.store import FolderStore
from postline.daemon.jobs.values import Values
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.register import code_names
from postline.daemon.storage.backups import JOBS
from postline.daemon.storage.restores import lineage_of
from postline.daemon.surroundings import run_on
from postline.views.events import Outcome
from postline.views.plan.program import Element, Program

if TYPE_CHECKING:
    from postline.daemon.query.standpoint import Standpoint
    from postline.daemon.service import Service

Earlier = tuple[int, Mapping[str, int]]  # Their records, and their counts by outcome.
SOURCE = "postline:jobs"
OUTCOMES = [outcome.name.lower() for outcome in Outcome]
REASONS_MAX = 10
_FIRST_LOOK_SECONDS = 0.25  # A source that has only just connected does not know yet what waits.


def local_jobs(service: "Service") -> Jobs:
    folder, loop = service.folder, service.loop
    store = FolderStore(folder.path / JOBS)
    return Jobs(Workplace(LocalLedger(service), store, loop.clock, loop.executors.background, lineage_of(folder.epoch)))


class LocalLedger:
    def __init__(self, service: "Service") -> None:
        self._service, self._loop = service, service.loop
        self._asker = sql.Asker(self._present)
        self._receipts: dict[str, asyncio.Future[tuple[int, Entry]]] = {}  # By step, of a part that is on its way.

    @property
    def program(self) -> Program:
        return self._service.program

    async def post(
        self, token: Token, content: int, input: Element, parts: Iterator[Part], earlier: Earlier = (0, {})
    ) -> Tally:
        """`earlier` is what the parts before these came to, if they were given in another call."""
        marks, background = await self._marks(token), self._loop.executors.background
        done, (rows, counts) = marks.get("rows", 0), earlier
        changed = f"{done:,} records were posted earlier in this run, and what is to be posted has changed since."
        if marks.get("content", content) != content:
            raise StepFailure(f"{changed} Put it back as it was, or post the rest by hand and settle this step.")
        tally = Tally({outcome: (marks if rows < done else counts).get(outcome, 0) for outcome in OUTCOMES}, [])
        while part := await run_on(background, partial(next, parts, None)):
            before, rows = rows, rows + part.decoded.records.num_rows
            if before < done == rows:
                entry = await run_on(background, partial(self._logged, token, marks["after"], input, part))
            elif before < done < rows:
                raise StepFailure(changed)
            elif done <= before < rows:
                moved = {"run": token.run, "content": content, "rows": rows, "after": self._loop.durable}
                entry = await self._submit(token, input, part, moved | tally.counts)
            else:
                continue
            await run_on(background, partial(_add, tally, part, entry))
        return tally

    async def has_posted(self, token: Token) -> bool:
        return bool(await self._marks(token))

    async def query(self, text: str, values: Values) -> tuple[int, bytes]:
        return await self._asker.query(text, values)

    async def rows(self, window: Element) -> tuple[int, pa.Table]:
        program = self.program
        commit, rows, _ = await read_window(self._loop, window.name, None, nothing)
        if self.program is not program:
            raise StepFailure("The program changed while the rows were being read.")
        return commit, rows

    async def backlog(self, source: str) -> str | None:
        feed = next((each for each in self._service.intake.feeds if each.name == source), None)
        if feed is None:
            return "is not in the program"
        if feed.connection.state is State.UP:
            await asyncio.sleep(_FIRST_LOOK_SECONDS)
        if backlog := _backlog(feed):
            return backlog
        await (await self._loop.submit(Arrival({})))  # Whatever it has queued is durable by then.
        return None

    def _present(self) -> "Standpoint":
        from postline.daemon.query.standpoint import present

        return present(self._service)

    async def _submit(self, token: Token, input: Element, part: Part, marks: dict[str, int]) -> Entry:
        progress = {f"{token.step}:{name}": number for name, number in marks.items()}
        receipt = await self._loop.submit(Arrival({input.name: part}, progress=progress), SOURCE)
        self._receipts[token.step] = receipt
        await asyncio.wait([receipt])  # A plain await would cancel the receipt along with this task.
        return self._receipts.pop(token.step).result()[1]

    async def _marks(self, token: Token) -> dict[str, int]:
        if receipt := self._receipts.get(token.step):  # A reader may overtake an arrival that is still queued.
            await asyncio.wait([receipt])
        _, progress = await self._loop.read(lambda _: self._loop.progress().get(SOURCE, {}))
        prefix = f"{token.step}:"
        marks = {key.removeprefix(prefix): number for key, number in progress.items() if key.startswith(prefix)}
        return marks if marks.get("run") == token.run else {}

    def _logged(self, token: Token, after: int, input: Element, part: Part) -> Entry:
        """The entry that the part made. Its commit may hold others of the same input."""
        log, records = self._service.folder.log, part.decoded.records
        for commit, _ in log.replay(after, self._loop.durable) if after + 1 >= log.first_commit else ():
            if f"{token.step}:rows" in commit.progress.get(SOURCE, {}):
                alike = [e for e in commit.entries if len(e.events.records.get(input.name, ())) == len(records)]
                if alike:
                    return max(alike, key=lambda entry: entry.events.records[input.name].equals(records))
        raise StepFailure("Records were posted earlier in this run, but the log no longer has their answers.")


def _add(tally: Tally, part: Part, entry: Entry) -> None:
    import pyarrow.compute as pc

    own = entry.answers.filter(entry.answers["row"].is_valid())  # The rest are retries of events that were parked.
    found = Counter({each["values"]: each["counts"] for each in own["outcome"].value_counts().to_pylist()})
    found[Outcome.POSTED] += part.decoded.records.num_rows - own.num_rows
    for outcome, count in found.items():
        tally.counts[OUTCOMES[outcome]] += count
    shown = own.filter(pc.greater_equal(own["outcome"], int(Outcome.PARKED))).slice(0, REASONS_MAX - len(tally.reasons))
    if shown.num_rows:
        columns = part.positions(shown["row"].combine_chunks()), code_names(shown["code"]), shown["reason"]
        for position, code, reason in zip(*(column.to_pylist() for column in columns), strict=True):
            tally.reasons.append(f"{position}: {f'rejected ({code})' if code else 'parked'}: {reason}")


def _backlog(feed: Feed) -> str | None:
    if feed.connection.state is not State.UP:
        return f"is {feed.connection.state}"
    return "has records waiting" if feed.owes_windows or feed.awaited(is_submitting=False) else None
