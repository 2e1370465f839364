"""Reads a stream from a table, by a column that the database numbers.

Transactions may commit in another order than they took their numbers. So the highest number in the table is settled
only once every transaction that was taking numbers when it was seen has ended, and no row past it is read till then.
"""

import time
from collections.abc import Callable

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Halted
from postline.adapters.sql.database import QueryDatabase, Survey
from postline.adapters.sql.query import ARRIVAL_ROWS_MAX, Query
from postline.adapters.sql.settings import Input
from postline.views.plan.program import Element

POLL_SECONDS = 0.1
BEFORE_ALL = -(2**63)


class Tail:
    """Its methods block."""

    def __init__(self, stream: Element, given: Input) -> None:
        self.stream, self._given = stream, given
        self._table, self._column = str(given.table), str(given.increasing)
        self.partition = f"{self._table}.{self._column} for {stream.name}"
        self.position = self.highest = self._settled = BEFORE_ALL  # The first is the last number handed over.
        self.poll_at = 0.0  # On the monotonic clock.
        self._unsettled: Survey | None = None
        self._query: Query
        self._surveyor: Callable[[], Survey]

    def prepare(self, database: QueryDatabase, position: int) -> None:
        self.position = self._settled = position
        self._unsettled, self.poll_at = None, 0.0
        self._query = Query(database, self.stream, self._given)
        self._surveyor = database.surveyor(self._table, self._column)
        self._survey()

    @property
    def lag(self) -> int:
        """At most, since numbers may have been skipped."""
        return max(self.highest - (0 if self.position == BEFORE_ALL else self.position), 0)

    def poll(self) -> list[Arrival]:
        """The next rows that are settled. The caller moves `position` as it hands them over."""
        if self._settled <= self.position:
            self._survey()
        arrivals, is_full = [], False
        if self._settled > self.position:
            texts, numbers = self._query.read_range(self._column, self.position, self._settled, ARRIVAL_ROWS_MAX)
            is_full, count = len(numbers) == ARRIVAL_ROWS_MAX, 0
            for part in self._query.parts(texts, f"{self._table}@", numbers):
                count += part.decoded.records.num_rows
                progress = {self.partition: numbers[count - 1].as_py()}
                arrivals.append(Arrival({self.stream.name: part}, progress=progress, backlog=is_full))
            if not arrivals:  # They were deleted before they were read.
                arrivals.append(Arrival({}, progress={self.partition: self._settled}))
        self.poll_at = time.monotonic() + (0 if is_full else self._given.poll_seconds or POLL_SECONDS)
        return arrivals

    def _survey(self) -> None:
        now, before = self._surveyor(), self._unsettled
        self.highest = BEFORE_ALL if now.highest is None else now.highest
        if now.issued is not None and max(now.issued, self.highest) < self.position:
            raise Halted(
                f"{self._table} was read up to {self._column} {self.position}, but its numbers now stand at "
                f"{now.issued}, so new rows would be skipped. Make them go on from {self.position + 1}."
            )
        if not now.writers:
            self._settled, self._unsettled = self.highest, None
        elif before is None or before.highest is None:
            self._unsettled = now
        elif now.writers.isdisjoint({*before.writers, None}):
            self._settled, self._unsettled = before.highest, now
