"""One trial: a contender starts from nothing, is measured, and gets its figures only if the audit finds no fault."""

import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import live
from benchmarks.peers.audit import audit, in_redis, published
from benchmarks.peers.broker import PARTITIONS
from benchmarks.peers.contenders import CONTENDERS, POSTLINE, Start
from benchmarks.peers.datasets import Dataset
from benchmarks.peers.drain import drain
from benchmarks.peers.running import Failed, running
from benchmarks.peers.workloads import JOURNAL, WORKLOADS
from tests.servers import RedisServer

LIVE_MODES = ("latency", "redis")
SECOND_CHANCE_SECONDS = 10


class Entry(NamedTuple):
    """What is tried, once in each run."""

    mode: str
    workload: str
    contender: str
    events: int
    keys: int
    commit_ms: int  # Postline has none, and gets 0.


class Trials:
    def __init__(self, broker, folder):
        self._broker, self._folder = broker, folder
        self._contender = cache(lambda name: CONTENDERS[name](folder))

    def prepare(self, entry):
        """Make whatever the entry needs and the cache lacks. Gives its dataset."""
        self._contender(entry.contender)
        dataset = Dataset(self._folder, WORKLOADS[entry.workload], entry.events, entry.keys)
        if entry.mode not in LIVE_MODES:
            self._broker.load(dataset)
        return dataset

    def run(self, entry):
        """Its figures, or its `fault`, or how far it fell behind a live feed."""
        try:
            with ExitStack() as stack:
                return self._measure(entry, self.prepare(entry), stack)
        except Failed as failure:
            return {"fault": str(failure)}
        except live.Behind as behind:
            return {"behind_s": behind.args[0]}

    def _measure(self, entry, dataset, stack):
        broker, workload = self._broker, dataset.workload
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trial-", dir=self._folder)))
        url = stack.enter_context(RedisServer(state / "redis")).url if entry.mode == "redis" else None
        broker.clear(workload.outputs)
        if entry.mode in LIVE_MODES:
            prefix = broker.load(dataset, "live.", [name for name in workload.record_keys if name != workload.stream])
            broker.create(prefix + workload.stream, PARTITIONS)
        else:
            prefix = broker.load(dataset)
        broker.settle_disk(prefix)

        start = Start(workload, broker.address, prefix, state, entry.commit_ms, url)
        contender = stack.enter_context(running(self._contender(entry.contender), start))
        if entry.mode == "redis":
            figures = live.to_redis(broker, dataset, prefix, contender, url)
        elif entry.mode == "latency":
            figures = live.to_kafka(broker, dataset, prefix, contender, entry.contender != POSTLINE)
        else:
            figures = drain(broker, dataset, contender)

        def read(view):
            return in_redis(url, view) if url and view != JOURNAL else published(broker, view)

        # Totals can trail the journal by a few commits, or by a queue, so a failure is audited once more.
        for seconds in (0.5 + 2 * entry.commit_ms / 1000, SECOND_CHANCE_SECONDS):
            self._await_quiet(contender, workload.outputs, seconds)
            if not (faults := audit(dataset, read)):
                contender.check(time.monotonic())
                return figures | {"peak_mb": contender.peak_mb()}
        raise Failed(f"Wrong rows: {faults}")

    def _await_quiet(self, contender, topics, seconds):
        offsets, since, began = None, 0, time.monotonic()
        while (now := self._broker.committed_offsets(topics)) != offsets or time.monotonic() - since < seconds:
            if now != offsets:
                offsets, since = now, time.monotonic()
            contender.check(began)
            time.sleep(0.05)
