"""A program as the back end sees it: elements in dataflow order, posting rules and checks.

Every SELECT is flat. A front end turns a nested one into a LOCAL element of its own.
Elements refer to each other by their names as declared.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from postline.views.faults import Fault
from postline.views.plan.expressions import Expression, Function
from postline.views.plan.types import Column, Type


class Access(Enum):
    INPUT = auto()
    OUTPUT = auto()
    LOCAL = auto()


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
    """Extends a stream's row with all the columns of one row of a window.

    `keys` pairs a window column with its value, in the window's key order. With `as_of.column` they make up the whole
    key. A value has its column's type, or both are integers or decimals. `condition` is the rest of the ON, over
    the extended row.
    """

    window: str
    keys: tuple[tuple[int, Expression], ...]
    as_of: AsOf | None
    condition: Expression | None
    outer: bool


@dataclass(frozen=True)
class Select:
    """Takes each row of `source` through the steps in order, then computes `columns`."""

    source: str
    steps: tuple[Filter | Lookup, ...]
    columns: tuple[Expression, ...]


class AggregateFunction(Enum):
    SUM = auto()
    COUNT = auto()


@dataclass(frozen=True)
class Aggregate:
    function: AggregateFunction
    argument: Expression | None  # None in COUNT(*).
    type: Type


@dataclass(frozen=True)
class Grouping:
    """Folds rows into groups. `having` and `columns` read a group: its keys, then its aggregates.

    With no keys there is always one group, and its sums are NULL while it is empty.
    """

    keys: tuple[Expression, ...]
    aggregates: tuple[Aggregate, ...]
    having: Expression | None
    columns: tuple[Expression, ...]


@dataclass(frozen=True)
class Element:
    """A stream or a window. A view has `selects`, whose rows are united and then, if it has a `grouping`, grouped.

    `key` indexes `columns`. It is a window's key, or the id of an input stream. In a grouped view, column `key[n]` is
    the nth key of the group. Hidden columns come last.
    """

    name: str
    access: Access
    is_window: bool
    columns: tuple[Column, ...]
    key: tuple[int, ...] = ()
    selects: tuple[Select, ...] = ()
    grouping: Grouping | None = None
    parks: bool = True  # Whether an inner lookup that misses this window parks its event, or rejects it.
    event_time: int | None = None
    common_key: tuple[int, ...] = ()
    timestamp_unit: str | None = None  # What a number given for a TIMESTAMP counts: "s", "ms", "us" or "ns".
    place: Fault = field(default=Fault("", 1, 1, ""), compare=False)  # Its name in the source, with no message.

    @property
    def key_columns(self) -> tuple[Column, ...]:
        return tuple(self.columns[index] for index in self.key)

    @property
    def visible_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if not column.hidden)


@dataclass(frozen=True)
class Rule:
    """INSERT INTO a stream. The select has a column of the same type for each column of the target."""

    target: str
    select: Select


@dataclass(frozen=True)
class Check:
    """`condition` reads a row of the element or, given a `grouping`, a group of the rows that one event wrote.

    The grouping's `columns` are empty, and `names` spells its keys and aggregates, for the reason of a reject.
    """

    name: str
    element: str
    condition: Expression
    sql: str
    grouping: Grouping | None = None
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    """An element comes after those that it reads or looks up. Rules form no loop."""

    elements: tuple[Element, ...]
    rules: tuple[Rule, ...]
    checks: tuple[Check, ...]
    sources: tuple[tuple[str, str], ...]  # Each file's name and text.
    fingerprint: str  # The same for sources that differ only in comments and layout.

    @cached_property
    def _by_name(self) -> dict[str, Element]:
        return {element.name.lower(): element for element in self.elements}

    def __getitem__(self, name: str) -> Element:
        return self._by_name[name.lower()]

    def find(self, name: str) -> Element | None:
        return self._by_name.get(name.lower())

    @property
    def inputs(self) -> tuple[Element, ...]:
        return tuple(element for element in self.elements if element.access is Access.INPUT)
