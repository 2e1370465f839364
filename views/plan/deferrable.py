"""The views that can be brought up to date once a pass, instead of once an event, with the same results.

Such a view is made of windows, and no check, lookup, rule or stream depends on it. So all that it can do to an event
is to fail, and it cannot while the numbers in the windows that feed it are within their limits.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from postline.views.plan.derived import pinned
from postline.views.plan.failing import failing_calls
from postline.views.plan.lineage import consulted_windows, stored_windows
from postline.views.plan.magnitudes import Magnitude, MayOverflow, magnitudes_of
from postline.views.plan.program import Element, Program
from postline.views.plan.types import ROWS_MAX

_BITS_MIN, _BITS_MAX = 16, 127

Limits = Mapping[tuple[str, int], int]  # By window and column: the largest unscaled value, of either sign.


@dataclass(frozen=True)
class Deferrable:
    views: Collection[str] = ()
    feeders: Sequence[str] = ()  # The windows that they read, and that are never deferred.
    limits: Limits = field(default_factory=dict)
    fan_out: int = 0  # The most rows that their joins match in a round, for each row that the feeders hold.


def deferrable(program: Program) -> Deferrable:
    consulted = consulted_windows(program)
    names = {view.name for view in program.elements if view.name not in consulted and _is_plain(program, view)}
    while views := _closed(program, names):
        feeders = [*dict.fromkeys(source for view in views for source in view.sources if source not in names)]
        weights = dict.fromkeys(feeders, 1)  # Of each element: its rows, as a multiple of all that the feeders hold.
        for view in views:
            weights[view.name] = sum(map(weights.__getitem__, view.sources))
        trial = _Trial([program[name] for name in feeders], views, weights)
        if unsafe := trial.first_to_overflow(trial.uniform(_BITS_MIN)):
            names.remove(unsafe)
        else:
            return Deferrable(names, feeders, trial.limits(), sum(2 * weights[v.name] for v in views if v.join))
    return Deferrable()


def _is_plain(program: Program, view: Element) -> bool:
    if not (view.is_window and view.sources and all(program[source].is_window for source in view.sources)):
        return False
    if view.retention or view.closes_at or view.is_ancestry or any(failing_calls(program, view)):
        return False
    if join := view.join:  # Unless one side is matched by its whole key, the pairs can far outnumber the rows.
        sides = [(program[name], [pair[n] for pair in join.equal]) for n, name in enumerate(view.sources)]
        return any(pinned(window, values) == set(window.key) for window, values in sides)
    return True


def _closed(program: Program, names: set[str]) -> list[Element]:
    """Drop each view that one outside these reads, or whose source outside them keeps no rows. Gives the rest."""
    stored, size = {window.name for window in stored_windows(program)}, -1
    while size != (size := len(names)):
        for element in reversed(program.elements):
            if element.name not in names:
                names.difference_update(element.sources)
            elif not all(source in names or source in stored for source in element.sources):
                names.remove(element.name)
    return [element for element in program.elements if element.name in names]


@dataclass(frozen=True)
class _Trial:
    feeders: Sequence[Element]
    views: Sequence[Element]
    weights: Mapping[str, int]

    def uniform(self, bits: int) -> dict[tuple[str, int], int]:
        columns = ((window.name, n, column.type) for window in self.feeders for n, column in enumerate(window.columns))
        return {
            (name, n): 2**bits
            for name, n, kind in columns
            if kind.is_exact and Magnitude.of(kind, 2**bits) != Magnitude.of(kind)
        }

    def first_to_overflow(self, limits: Limits) -> str | None:
        known = {
            window.name: [
                Magnitude.of(each.type, limits.get((window.name, n))) for n, each in enumerate(window.columns)
            ]
            for window in self.feeders
        }
        for view in self.views:
            try:
                # Within a round a total can hold a row both as it was and as it is.
                rows = 2 * ROWS_MAX * len(self.feeders) * self.weights[view.name]
                known[view.name] = [*magnitudes_of(view, known, rows)]
            except MayOverflow:
                return view.name
        return None

    def limits(self) -> Limits:
        """The largest power of two that is safe, and only for the columns that need it: an id can be any size."""
        sizes = range(_BITS_MIN, _BITS_MAX)
        safe = bisect_left(sizes, True, key=lambda bits: bool(self.first_to_overflow(self.uniform(bits))))
        limits = self.uniform(sizes[safe - 1])
        for column in [*limits]:
            fewer = {each: limit for each, limit in limits.items() if each != column}
            limits = limits if self.first_to_overflow(fewer) else fewer
        return limits
