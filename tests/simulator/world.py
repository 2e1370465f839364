"""One seed's run: some lives of the daemon among faults, and then a calm one in which everything must settle.

Each life is `process.serve`, less its listener.
"""

import asyncio
import logging
import os
import tempfile
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from postline.adapters.contract import Adapter
from postline.daemon import memory_limit, process
from postline.daemon.configuration import Configuration, Home
from postline.daemon.errors import UserError
from postline.daemon.http.access import Gate
from postline.daemon.http.address import DEFAULT_ADDRESS
from postline.daemon.http.server import Listener
from postline.daemon.log_settings import KEEP_ALL, LogSettings
from postline.daemon.service import Service
from postline.daemon.storage import unmet
from postline.daemon.surroundings import Clock
from postline.views.runtime.transfer import Copier
from tests.simulator.auditor import PROGRAMS, Auditor
from tests.simulator.damage import Damage
from tests.simulator.disk import Disk
from tests.simulator.engines import reused_engines
from tests.simulator.limits import shrunken_limits
from tests.simulator.network import Queue, Store, Topic
from tests.simulator.scheduler import Lock, Scheduler
from tests.simulator.users import Users

_EPOCH_SECONDS = 1_800_000_000
_PATIENCE_SECONDS = 60
_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class Failure(AssertionError):
    pass


def simulate(seed):
    """Returns the world as it ended. A Failure names the seed, and tells the story."""
    with tempfile.TemporaryDirectory(dir=_MEMORY) as folder:
        world = World(seed, Path(folder) / "disk")
        try:
            world.run()
        except Exception as error:
            fault = world.auditor.faults[0] if world.auditor.faults else repr(error)
            lines = [f"Seed {seed}: {fault}", *world.story, f"To repeat it: python -m tests.simulator {seed}"]
            raise Failure("\n  ".join(lines)) from error
        finally:
            world.disk.close()
    return world


class World:
    def __init__(self, seed, root):
        self.random, self.tally, self.story = Random(seed), Counter(), []
        self.auditor, self.factor = Auditor(self.tally), 1
        self.revises, self.removes_log = seed % 8 == 7, seed % 8 == 3
        root.mkdir()
        self.disk = Disk(root, self.random, self.tally)
        self.sources = [Topic(self, "accounts"), Topic(self, "payments"), Queue(self, "payments")]
        self.sinks = [
            Store(self, "journal", "accounts", "balances", "takings"),
            Store(self, "journal", takes_rejects=True),
        ]
        self.users = Users(self)
        self.scheduler = self.service = self.damage = self.produced = None
        self.flakiness, self._is_tail_unvouched = 0, False

    def run(self):
        random = self.random
        with ExitStack() as stack:
            for limit in shrunken_limits(random, for_retention=self.removes_log):
                stack.enter_context(limit)
            stack.enter_context(self._as_a_process())
            stack.enter_context(self.auditor.watching())
            for _ in range(random.randint(2, 4)):
                self._live_among_faults()
                if self.auditor.refusals:
                    return
            self.flakiness = 0
            for _ in range(3):  # It may stop once for damage, and once for a program that was never applied.
                if self._live(self._settle) or self.auditor.refusals:
                    break
            else:
                raise AssertionError("it never settles")

    def configuration(self):
        adapters = {f"source{number}": Adapter(source, None) for number, source in enumerate(self.sources)}
        adapters |= {f"sink{number}": Adapter(None, sink) for number, sink in enumerate(self.sinks)}
        retention = LogSettings(retention_gib=1e-9) if self.removes_log else KEEP_ALL
        return Configuration(PROGRAMS[self.factor], adapters, log=retention, home=Home(Path(), {}))

    @contextmanager
    def _as_a_process(self):
        @asynccontextmanager
        async def listening(*_):
            yield "nowhere"

        def service(*arguments, **options):
            self.service = Service(*arguments, **options)
            self.auditor.recovered(self.service.loop.durable)
            self._is_tail_unvouched = False
            self.tally["starts after retention"] += self.service.loop.log.first_commit > 1
            return self.service

        clock = Clock(lambda: _EPOCH_SECONDS + self.scheduler.now + self._skew, lambda: self.scheduler.now)
        parts = {"listening": listening, "Service": service, "Clock": lambda: clock}
        sliced = Copier._sliced
        with (
            patch.multiple(process, **parts, threads=lambda: self.scheduler.threads()),
            patch.object(memory_limit, "used_bytes", lambda _: None),
            patch.object(unmet, "threading", SimpleNamespace(Lock=Lock)),
            patch.object(process.gc, "freeze", int),
            patch.object(process.sys, "setswitchinterval", float),
            patch.object(os, "urandom", self.random.randbytes),
            patch.object(Copier, "_sliced", lambda copier, _: sliced(copier, 3)),
            patch.object(logging.Logger, "isEnabledFor", lambda *_: False),
        ):
            yield

    def _live_among_faults(self):
        random = self.random
        self.flakiness = random.choice((0, 0.03, 0.15))
        ending = random.choice(
            [
                {},
                {"dies_at_step": random.randint(1, 700)},
                {"dies_at_write": random.randint(1, 40)},
                {"dies_at_write": random.randint(30, 120)},
            ]
        )
        fault = random.choice(
            [{}, {}, {}, {"failing_sync": random.randint(1, 20)}, {"full_from": random.randint(0, 25)}]
        )
        self._live(self.users.work, ending, fault)
        if random.random() < 0.5:
            self._tell("power cuts", "The power is cut.")
            self.disk.cut_power()
            self._is_tail_unvouched = True
        is_mendable = self.auditor.seen and not (self.damage or self.disk.has_dropped or self.removes_log)
        if is_mendable and random.random() < 0.25:
            self.damage = Damage(self.disk, random, spares_tail=self._is_tail_unvouched)
            self._tell("damaged files", f"{self.damage}.")

    def _live(self, activity, ending=None, fault=None):
        """Says whether it stopped cleanly, with no halt."""
        self.scheduler = scheduler = Scheduler(self.random, self.scheduler.now if self.scheduler else 0, **ending or {})
        self.service, self._skew, complaints = None, self.random.uniform(-60, 60), []
        with reused_engines(), self.disk.mounted(scheduler, **fault or {}):
            try:
                has_died = scheduler.live(self._serve(activity))
            except (UserError, OSError) as error:
                has_died, complaints = False, [str(error)]
            except ExceptionGroup as errors:
                if errors.split((UserError, OSError))[1]:
                    raise
                has_died, complaints = False, [str(error) for error in errors.exceptions]
        assert not self.auditor.faults
        complaints += self._halts() + self.auditor.refusals
        end = "crashes" if has_died else "refusals" if complaints else "clean stops"
        when = f"after {scheduler.steps} steps and {scheduler.writes} writes, {fault or 'no disk fault'}"
        self._tell(end, f"A life ends {when}, at commit {len(self.auditor.ledgers) - 1}: {end}.")
        self._heed(complaints)
        return not (has_died or complaints)

    async def _serve(self, activity):
        stop, ready = asyncio.Event(), asyncio.Event()
        self.produced = asyncio.Event()

        def on_ready(_):
            self.auditor.require_equal(self.auditor.ledgers[-1].factor, self.factor, "the factor in force")
            self.users.is_applying = False
            ready.set()

        async def use():
            await ready.wait()
            await activity()
            stop.set()

        using = asyncio.create_task(use())
        using.add_done_callback(lambda _: stop.set())
        listener = Listener(DEFAULT_ADDRESS, Gate(DEFAULT_ADDRESS, {}))
        await process.serve(self.configuration(), self.disk.root / "data", listener, stop, on_ready)
        await using

    async def _settle(self):
        await self.users.settle()
        durable, deadline = self.service.loop, self.scheduler.now + _PATIENCE_SECONDS
        while not self._halts() and not (
            all(source.is_posted() for source in self.sources)
            and durable.durable == len(self.auditor.ledgers) - 1
            and self.auditor.ledgers[-1].is_restated()
            and not self.auditor.ledgers[-1].owed
            and all(each.is_idle for each in self.service.deliveries)
        ):
            assert self.scheduler.now < deadline, "it never catches up"
            await asyncio.sleep(0.2)
        await self.users.read()
        for sink in [] if self._halts() else self.sinks:
            sink.require_up_to_date()

    def _halts(self):
        return [each for each in self.service.obstacles() if "halted" in each] if self.service else []

    def _heed(self, complaints):
        """It may stop only for a disk that failed, or for damage, which it must name."""
        if self.damage and any(map(self.damage.is_named_in, complaints)):
            self._tell("damage named", "The damage is named, and repaired.")
            self.damage.repair()
            self.damage = None
        elif self.users.is_applying and any("Go back to that program" in each for each in complaints):
            self._tell("programs taken back", "The program is taken back.")
            self.factor, self.users.is_applying = 3 - self.factor, False
        elif complaints and not (self.disk.has_failed and all("Errno" in each for each in complaints)):
            raise AssertionError(f"it stopped with: {complaints[0]}")

    def _tell(self, kind, line):
        self.tally[kind] += 1
        self.story.append(line)
