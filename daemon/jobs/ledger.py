"""All that a job asks of the books."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from postline.adapters.arrivals import Part
from postline.daemon.jobs.values import Values
from postline.views.plan.program import Element, Program


@dataclass(frozen=True)
class Token:
    """The books remember, for each step of a job, only the last run in which it posted."""

    step: str
    run: int  # Not its number, which a restore may give out again.


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int]  # By outcome.
    reasons: list[str]  # Of a few that were parked or rejected.


class Ledger(Protocol):
    """Its methods raise StepFailure or UserError."""

    @property
    def program(self) -> Program: ...

    async def post(self, token: Token, content: int, input: Element, parts: Iterator[Part]) -> Tally:
        """Post those of the parts that this token has not, in order, and give the tally of all. Taking a part blocks.

        `content` is their digest. If the token has posted under another, it fails.
        """

    async def has_posted(self, token: Token) -> bool:
        """Anything at all."""

    async def query(self, sql: str, values: Values) -> tuple[int, bytes]:
        """The commit that answered, and its rows as JSON Lines. `sql.bound` gives the values to the query."""

    async def rows(self, window: Element) -> tuple[int, pa.Table]:
        """A commit, and all the rows at it."""

    async def backlog(self, source: str) -> str | None:
        """In words, or None if the source is up, and all that it knows of is durable."""
