"""One SELECT: the steps that a source's row goes through, and the totals that rows can be folded into.

Each step sees the row so far, and passes on none, one or several rows that may have more columns at their end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from postline.views.plan.expressions import Expression, Function
from postline.views.plan.types import Type


@dataclass(frozen=True)
class SortKey:
    value: Expression
    descending: bool = False
    nulls_first: bool = False


class AggregateFunction(Enum):
    SUM = auto()
    COUNT = auto()
    FIRST = auto()  # The argument, even if NULL, in the first row by `order` of those that pass `filter`. So MIN too.
    LAST = auto()  # The same in the last row, and not over a window. The latest to arrive wins a tie.
    LAG = auto()  # Only in Running: the argument `distance` rows back.


@dataclass(frozen=True)
class Aggregate:
    """Over a window, a tie in FIRST's order goes to the least argument. Only SUM and COUNT can be `distinct`."""

    function: AggregateFunction
    argument: Expression | None  # None in COUNT(*).
    type: Type
    distinct: bool = False
    order: tuple[SortKey, ...] = ()
    filter: Expression | None = None
    distance: int = 0


def values_of(aggregate: Aggregate) -> list[Expression]:
    return [*filter(None, (aggregate.argument, aggregate.filter)), *(key.value for key in aggregate.order)]


@dataclass(frozen=True)
class Grouping:
    """Folds rows into groups. `having` and `columns` read a group: its keys, then its aggregates.

    With no keys there is always one group, and its sums are NULL while it is empty. FIRST and LAST are nullable.
    """

    keys: tuple[Expression, ...]
    aggregates: tuple[Aggregate, ...]
    having: Expression | None
    columns: tuple[Expression, ...]


@dataclass(frozen=True)
class Filter:
    condition: Expression


@dataclass(frozen=True)
class AsOf:
    """Takes the nearest row for which `value <comparison> window[column]` holds."""

    column: int
    comparison: Function
    value: Expression


@dataclass(frozen=True)
class Lookup:
    """Extends a stream's row with all the columns of each row of a window that it finds, in the window's key order.

    `keys` pairs distinct columns of the window, any or none, with their values. If they cover the window's key they
    are just that key. A value has its column's type, or both are integers or decimals. `condition` is the rest of the
    ON, over the extended row.

    Finding nothing gives a row of NULLs if it is `outer`, and no row if it is a `cross` join, after which no miss in
    the event parks. With `aggregates`, none of them distinct, it is a correlated subquery: they read the extended
    rows, and the one row that comes out has their results, each nullable but COUNT, in place of the window's columns.
    """

    window: str
    keys: tuple[tuple[int, Expression], ...]
    as_of: AsOf | None
    condition: Expression | None
    outer: bool
    cross: bool = False
    aggregates: tuple[Aggregate, ...] = ()

    @property
    def must_find(self) -> bool:
        return not (self.outer or self.cross or self.aggregates)

    def scans(self, window_key: tuple[int, ...]) -> bool:
        """Whether it can visit more than one row."""
        return len(self.keys) != len(window_key) and not (self.as_of and self.condition is None)


@dataclass(frozen=True)
class Unnest:
    """Extends a stream's row with the fields of each struct of a list. If `outer`, an empty list gives NULLs."""

    items: Expression
    outer: bool = False


@dataclass(frozen=True)
class Running:
    """Extends a stream's row with aggregates, nullable but for COUNT, of its partition's rows up to itself."""

    partition: tuple[Expression, ...]
    aggregates: tuple[Aggregate, ...]
    numbers: bool = field(default=False, compare=False)  # It only counts the records, for a hidden key.


@dataclass(frozen=True)
class Share:
    """Both are integers or decimals. The amount reads only the columns from before the Allocate."""

    amount: Expression
    weight: Expression


@dataclass(frozen=True)
class Allocate:
    """Takes a stream's row through `steps`, and extends each row that comes out with its shares, in their types."""

    steps: tuple[Step, ...]
    shares: tuple[Share, ...]


Step = Filter | Lookup | Unnest | Running | Allocate


@dataclass(frozen=True)
class Select:
    """Takes each row of `source` through the steps in order, then computes `columns`. A window's rows only filter."""

    source: str
    steps: tuple[Step, ...]
    columns: tuple[Expression, ...]

    @property
    def lookups(self) -> list[Lookup]:
        return [step for step in flattened(self.steps) if isinstance(step, Lookup)]


def flattened(steps: tuple[Step, ...]) -> Iterator[Step]:
    """In the order in which they add columns."""
    for step in steps:
        if isinstance(step, Allocate):
            yield from flattened(step.steps)
        yield step
