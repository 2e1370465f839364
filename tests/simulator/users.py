"""Those who use the daemon: producers that fill its sources, a client that posts and retries, a reader, an operator."""

import asyncio
from collections import Counter

from postline.daemon.copying import nothing, read_windows
from postline.daemon.status import status_of
from tests.simulator.auditor import rows_of
from tests.simulator.model import UNREADABLE, WINDOWS

_ACCOUNTS = "A", "B", "an account whose name does not fit in its row"
_OUTCOMES = "posted", "duplicate", "parked", "rejected"


class Users:
    def __init__(self, world):
        self._world, self._random, self._auditor = world, world.random, world.auditor
        self._payments, self._unanswered = [], []
        self.is_applying = False  # Until it is acknowledged, or the next start has settled it.

    async def work(self):
        """A few things, some of which overlap. It may end while they are under way."""
        random = self._random
        if self._world.revises:  # So that there is a past to revise.
            await self._post_new("accounts")
            await self._post_new("payments")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.settle())
            for _ in range(random.randint(2, 8)):
                action = random.choice([*[self._produce] * 5, *[self._post_new] * 3, self.read, self._snapshot])
                if self._world.revises and random.random() < 0.4:
                    action = random.choice((self._apply, self._post_rates, self._post_rates))
                tasks.create_task(action())
                await asyncio.sleep(random.random() * random.choice((0.001, 0.03, 0.3)))

    async def settle(self):
        """Post again each request that got no answer."""
        for request in list(self._unanswered):
            await self._post(request)

    async def read(self):
        auditor, service = self._auditor, self._world.service
        commit, tables, _ = await read_windows(service.loop, WINDOWS, nothing)
        for name, table in tables.items():
            wanted = auditor.see(commit).rows(name)
            auditor.require_equal(sorted(rows_of(name, table)), wanted, f"{name}, read at commit {commit},")
        status = await status_of(service)
        ledger = auditor.see(status.commit)
        counts = Counter({(name, o): getattr(each, o) for name, each in status.inputs.items() for o in _OUTCOMES})
        auditor.require_equal(counts, ledger.outcomes, "the count of outcomes")
        auditor.require_equal(status.inputs["payments"].still_parked, len(ledger.parked), "the count of parked events")

    async def _snapshot(self):
        await self._world.service.snapshotter.take()

    async def _produce(self):
        source = self._random.choice(self._world.sources)
        source.records += self._records(source.name)
        self._world.produced.set()
        self._world.produced.clear()

    async def _apply(self):
        """The program's folder is changed first, so a start after a crash finds the new one."""
        world = self._world
        if self.is_applying:
            return
        self.is_applying, world.factor = True, 3 - world.factor
        report = await world.service.reviser.apply(
            world.configuration(), self._random.choice(("keep", "rebuild")), is_dry=False
        )
        world.scheduler.check_alive()
        self._auditor.require_equal(self._auditor.see(report.commit).factor, world.factor, "the factor applied")
        self.is_applying = False

    async def _post_rates(self):
        await self._post_new("rates")

    async def _post_new(self, name=None):
        name = name or self._random.choice(("accounts", "payments"))
        self._unanswered.append(request := (name, self._records(name)))
        await self._post(request)

    async def _post(self, request):
        arrival = self._auditor.arrival(*request)
        await (await self._world.service.loop.submit(arrival))
        self._world.scheduler.check_alive()
        self._auditor.acknowledged(arrival)
        self._unanswered.remove(request)

    def _records(self, name):
        make, most = {"accounts": (self._account, 4), "rates": (self._rate, 2), "payments": (self._payment, 8)}[name]
        return [make() for _ in range(self._random.randint(1, most))]

    def _account(self):
        random = self._random
        change = {"_op": "delete"} if random.random() < 0.25 else {"tier": random.randrange(9)}
        return {"account": random.choice(_ACCOUNTS), **change}

    def _rate(self):
        return {"currency": "EUR", "since": self._random.randrange(5), "rate": self._random.randint(2, 9)}

    def _payment(self):
        random, luck = self._random, self._random.random()
        if luck < 0.01:
            return UNREADABLE
        if luck < 0.25 and self._payments:
            return random.choice(self._payments) | ({"day": 9} if luck < 0.04 else {})
        where = {"account": random.choice(_ACCOUNTS), "day": random.randrange(5)}
        self._payments.append({"id": len(self._payments), **where, "amount": random.randint(-7, 12)})
        return self._payments[-1]
