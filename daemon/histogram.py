"""Counts of waits by length, kept as plain integers so that observing a whole batch costs one addition."""

from bisect import bisect_left
from itertools import accumulate

from msgspec import Struct

_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)


class Latency(Struct):
    """A histogram as it stands."""

    within: dict[str, int]  # How many events took no longer than each number of seconds, up to "+Inf".
    total_seconds: float


class Histogram:
    def __init__(self) -> None:
        self._counts = [0] * (len(_BOUNDS) + 1)
        self.total_seconds = 0.0

    def observe(self, seconds: float, count: int) -> None:
        seconds = max(seconds, 0.0)  # A producer's clock may be ahead of ours.
        self._counts[bisect_left(_BOUNDS, seconds)] += count
        self.total_seconds += seconds * count

    def reading(self) -> Latency:
        within = dict(zip([*map(str, _BOUNDS), "+Inf"], accumulate(self._counts), strict=True))
        return Latency(within, self.total_seconds)
