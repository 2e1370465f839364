"""What all jobs are handed, and share."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from postline.daemon.jobs.ledger import Ledger
from postline.daemon.jobs.store import Store
from postline.daemon.surroundings import Clock, run_on, seen_through

T = TypeVar("T")


@dataclass(frozen=True)
class Workplace:
    ledger: Ledger
    store: Store
    clock: Clock
    background: Executor
    lineage: int  # Each restore begins another.
    holders: dict[str, str] = field(default_factory=dict)  # By exclusive resource, the step that has it.

    def now(self) -> datetime:
        return datetime.fromtimestamp(round(self.clock.wall(), 3), UTC)

    async def do(self, work: Callable[[], T]) -> T:
        """On another thread. It is over by the time that a cancellation gets through."""
        return await seen_through(run_on(self.background, work))
