"""The other ends of the daemon's connections. They outlive it, keep the adapters' contract, and fail as it allows."""

import asyncio
from copy import deepcopy
from functools import partial

from postline.adapters.contract import Place, Unavailable
from tests.simulator.auditor import rows_of
from tests.simulator.model import STREAMS, WINDOWS


class _Remote:
    def __init__(self, world):
        self._world, self._random, self._auditor = world, world.random, world.auditor

    async def _travel(self, fault):
        """One way. It may be slow, stall, or fail."""
        world = self._world
        stalls = self._random.random() < world.flakiness / 2
        world.tally["stalls"] += stalls
        await asyncio.sleep(self._random.uniform(0.2, 3) if stalls else world.scheduler.delay())
        world.scheduler.check_alive()
        if self._random.random() < world.flakiness:
            world.tally[fault] += 1
            raise Unavailable("The connection was lost.")

    async def close(self):
        await asyncio.sleep(0)


class _Source(_Remote):
    def __init__(self, world, name):
        super().__init__(world)
        self.inputs, self.name, self.records, self._next = [name], name, [], 0

    async def read_waiting(self, *, streams):
        while self.name != "payments" and self._next < len(self.records):
            yield await self._fetch()

    async def follow(self):
        while True:
            while self._next == len(self.records):
                await self._world.produced.wait()
            yield await self._fetch()

    def lag(self):
        return {self.name: len(self.records) - self._next}

    def behind(self):
        return {self.name: self.name} if self._next < len(self.records) else {}

    async def _fetch(self):
        await self._travel("failed fetches")
        start, self._next = self._next, min(self._next + self._random.randint(2, 12), len(self.records))
        return self._arrival(start, backlog=self._random.random() < 0.1)


class Topic(_Source):
    """It is read from the offset that the log holds, as Kafka is."""

    async def connect(self, progress):
        await self._travel("failed connections")
        self._next = progress.get("offset", 0)

    def is_posted(self):
        return self._auditor.ledgers[-1].offsets.get(self.name, 0) == len(self.records)

    def _arrival(self, start, **details):
        records, progress = self.records[start : self._next], {"offset": self._next}
        return self._auditor.arrival(self.name, records, offset=start, progress=progress, **details)


class Queue(_Source):
    """It delivers again whatever it has not heard acknowledged, as MQTT does."""

    _acknowledged = 0

    async def connect(self, progress):
        await self._travel("failed connections")
        self._world.tally["redeliveries"] += self._next > self._acknowledged
        self._next = self._acknowledged

    def is_posted(self):
        return self._acknowledged == len(self.records)

    def _arrival(self, start, **details):
        sent = []
        on_durable = partial(self._acknowledge, sent, self._next)
        sent.append(
            self._auditor.arrival(self.name, self.records[start : self._next], on_durable=on_durable, **details)
        )
        return sent[0]

    def _acknowledge(self, sent, end):
        if not self._world.scheduler.is_dead:
            self._auditor.acknowledged(*sent)
            self._acknowledged = max(self._acknowledged, end)


class Store(_Remote):
    """A sink. Now and then it goes back to an earlier state, as after a flush or a failover."""

    def __init__(self, world, *outputs, takes_rejects=False):
        super().__init__(world)
        self.outputs, self.takes_rejects = outputs, takes_rejects
        self.places, self._rows, self._earlier, self._sent = {}, {}, ({}, {}), []

    async def connect(self, writer):
        await self._travel("failed connections")
        self._sent = []
        if self._random.random() < 2 * self._world.flakiness and not self._world.removes_log:
            self._world.tally["sinks set back"] += 1
            self.places, self._rows = deepcopy(self._random.choice((self._earlier, ({}, {}))))
        furthest = max(self.places.values(), default=0)
        self._auditor.require(furthest <= writer.commit, f"a sink at commit {furthest} is told of {writer.commit}")
        self._rows = {output: rows for output, rows in self._rows.items() if output in self.places}
        return {output: Place(commit) for output, commit in self.places.items()}

    async def send(self, stream, records):
        await self._travel("failed requests")
        self._sent.append((stream, rows_of(stream, records)))

    async def publish(self, places, changes):
        await self._travel("failed requests")
        if self._random.random() < 0.2:
            self._earlier = deepcopy((self.places, self._rows))
        for stream, rows in self._sent:
            self._rows.setdefault(stream, []).extend(rows)
        for change in changes:
            self._change(change)
        self._sent = []
        self.places |= places
        self._audit(places)
        await self._travel("lost replies")

    async def probe(self):
        await self._travel("failed requests")

    def require_up_to_date(self):
        self._audit(dict.fromkeys([*self.outputs, *self.places], len(self._auditor.ledgers) - 1))

    def _change(self, change):
        rows = self._rows.setdefault(change.window, {})
        if change.window == "takings":
            rows.clear()
        else:
            for key in change.deleted["account"].to_pylist():
                rows.pop(key, None)
        rows |= {row[0]: row for row in rows_of(change.window, change.rows)}

    def _audit(self, places):
        """Each output that moved must be as the model has it at its place, and all windows must be at one."""
        auditor = self._auditor
        self._world.tally["publications"] += 1
        for output, commit in places.items():
            rows = self._rows.get(output, [] if output in STREAMS else {})
            shown = rows if output in STREAMS else sorted(rows.values())
            auditor.require_equal(shown, auditor.see(commit).rows(output), f"{output} in a sink at commit {commit}")
        commits = {commit for output, commit in self.places.items() if output in WINDOWS}
        auditor.require(len(commits) <= 1, f"a sink's windows are at the commits {commits}")
