"""When a job is due, in Unix seconds.

As in Debian's cron, a fixed time that the clocks skip is due when they have gone forward, and one that they repeat is
due once.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

DUE_MAX = 100


class Schedule:
    def __init__(self, cron: str, zone: ZoneInfo) -> None:
        """Raises ValueError."""
        self._cron, self._zone = cron, zone
        if len(cron.split()) != 5:
            raise ValueError("It takes five fields")
        try:
            if self.next_after(0) is None:
                raise ValueError("No day matches it")
        except CronSimError as error:
            raise ValueError(str(error)) from None

    def next_after(self, time: float) -> float | None:
        return next(self._after(time), None)

    def due(self, after: float, until: float) -> list[float]:
        """The latest DUE_MAX, oldest first. The work is bounded, however long ago `after` is."""
        back = CronSim(self._cron, datetime.fromtimestamp(until, self._zone), reverse=True)
        if bound := next(islice(back, DUE_MAX + 1, None), None):
            after = max(after, bound.timestamp())
        return list(takewhile(lambda time: time <= until, self._after(after)))[-DUE_MAX:]

    def _after(self, time: float) -> Iterator[float]:
        """Within a repeated hour the library goes by the face of the clock, and may give a time that has passed."""
        times = (each.timestamp() for each in CronSim(self._cron, datetime.fromtimestamp(time, self._zone)))
        return (each for each in times if each > time)
