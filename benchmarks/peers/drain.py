"""Time a contender as it drains a backlog."""

import json
import time
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.peers.running import cpu_seconds
from benchmarks.peers.workloads import JOURNAL, PROGRESS

POLL_SECONDS = 0.02
WARM_SHARE = 0.3  # Of the events, before which a JVM is taken to be still compiling.


class Mark(NamedTuple):
    """Taken as a commit is seen."""

    events: float
    seconds: float
    cpu_seconds: float
    broker_cpu_seconds: float


@contextmanager
def gauge(broker, dataset):
    """Yields a function that waits a moment, and gives a number of events that have been committed."""

    def by_journal():
        time.sleep(POLL_SECONDS)
        return dataset.events * min(broker.committed_offsets([JOURNAL]) / dataset.rows[JOURNAL], 1)

    def by_count():
        rows = [message.value() for message in consumer.consume(1_000, POLL_SECONDS) if not message.error()]
        return max((json.loads(row)["events"] for row in rows if row), default=0)

    if JOURNAL in dataset.rows:
        yield by_journal
    else:
        with broker.reader(PROGRESS) as consumer:
            yield by_count


def drain(broker, dataset, contender):
    marks = [Mark(0, 0, 0, 0)]
    with gauge(broker, dataset) as committed:
        while marks[-1].events < dataset.events:
            events = committed()
            contender.check(contender.started + marks[-1].seconds)
            if events > marks[-1].events:
                seconds = time.monotonic() - contender.started
                marks.append(Mark(events, seconds, contender.cpu_seconds(), cpu_seconds(broker.process)))
    return figures(marks[1:])


def figures(marks):
    """The whole run's figures show up a contender that did its work before the timing began."""
    whole = {
        "first_posting_s": marks[0].seconds,
        "whole_s": marks[-1].seconds,
        "whole_events_per_cpu_s": marks[-1].events / marks[-1].cpu_seconds,
    }
    # The last commit waits for its interval, not for work, so the timing stops at the one before.
    warm = [mark for mark in marks[:-1] if mark.events >= WARM_SHARE * marks[-1].events]
    if len(warm) < 2 or warm[0].cpu_seconds == warm[-1].cpu_seconds:
        return whole
    timed = Mark(*(last - first for first, last in zip(warm[0], warm[-1], strict=True)))
    return whole | {
        "events_per_s": timed.events / timed.seconds,
        "events_per_cpu_s": timed.events / timed.cpu_seconds,
        "broker_ns_per_event": 1e9 * timed.broker_cpu_seconds / timed.events,
        "timed_s": timed.seconds,
        "timed_commits": len(warm) - 1,
    }
