"""A program as the back end sees it: elements in dataflow order, posting rules, Python rules and checks.

Every SELECT is flat. A front end turns a nested one into a LOCAL element of its own.
Elements refer to each other by their names as declared.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from postline.views.plan.expressions import Expression
from postline.views.plan.procedures import Procedure
from postline.views.plan.selects import Grouping, Select, SortKey
from postline.views.plan.types import Column


class Access(Enum):
    INPUT = auto()
    OUTPUT = auto()
    LOCAL = auto()


@dataclass(frozen=True)
class Top:
    """Keeps the first `limit` rows of each partition. Ties go by the element's key.

    The expressions read the selected row. The element has the same columns, and last a BIGINT that is hidden or else
    holds the row's place from 1. It is LOCAL and only selects read it, since it keeps its rows by order and not by key.
    """

    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]
    limit: int


@dataclass(frozen=True)
class Join:
    """Pairs the rows of two windows, from both sides. See `derived.joined` for the element's columns and key.

    Each of `equal` is a value of the left row and one of the same type of the right row. `condition` reads both rows.
    """

    left: str
    right: str
    equal: tuple[tuple[Expression, Expression], ...]
    condition: Expression | None
    keeps_left: bool
    keeps_right: bool


@dataclass(frozen=True)
class Retention:
    """Rows of a window leave once any of these is reached. A keyed input stream has only `age_us`, for its ids.

    A grouping can have one only if its rows come from streams, since an expired group can take nothing back.
    """

    age_us: int | None = None
    rows: int | None = None
    deadline: int | None = None  # A column that holds a TIMESTAMP or a DATE.


@dataclass(frozen=True)
class Element:
    """A stream or a window: declared, or a view.

    A view has a `join`, or is the `changes_of` a window, or has `selects`, whose rows are united and then go through
    at most one of `grouping`, `top` and `is_ancestry`. Selects from streams can feed a window that has no grouping,
    if its key is different in every row.

    `key` indexes `columns`. It is a window's key, or the id of an input stream. In a grouped view, column `key[n]` is
    the nth key of the group. Hidden columns come last, except in a join.
    """

    name: str
    access: Access
    is_window: bool
    columns: tuple[Column, ...]
    key: tuple[int, ...] = ()
    selects: tuple[Select, ...] = ()
    grouping: Grouping | None = None
    top: Top | None = None
    is_ancestry: bool = False
    join: Join | None = None
    changes_of: str | None = None
    parks: bool = True  # Whether an inner lookup that misses this window parks its event, or rejects it.
    restates: bool = False  # Whether a late row of this window is to count for the events that it missed.
    event_time: int | None = None
    retention: Retention | None = None
    # With emit = 'final': the TIMESTAMP, from a group's keys, that the clock must reach before the group is shown.
    closes_at: Expression | None = None
    # A window that rows can leave or enter with no event to refuse: one downstream of a retention or a `closes_at`,
    # or with or downstream of a grouping that has no keys. Its calls and its sums are nullable.
    lenient: bool = False
    refuses: bool = True  # Unless it merges shards, whose events have posted. Then it is lenient with every change.
    common_key: tuple[int, ...] = ()
    timestamp_unit: str | None = None  # What a number given for a TIMESTAMP counts: "s", "ms", "us" or "ns".
    part_of: str | None = None  # The name that users know, if the compiler made this element.

    @property
    def title(self) -> str:
        return self.part_of or self.name

    @property
    def sources(self) -> tuple[str, ...]:
        """The elements whose rows a view is made of."""
        if self.join:
            return self.join.left, self.join.right
        return (self.changes_of,) if self.changes_of else tuple(select.source for select in self.selects)

    @property
    def key_columns(self) -> tuple[Column, ...]:
        return tuple(self.columns[index] for index in self.key)

    @property
    def visible_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if not column.hidden)


@dataclass(frozen=True)
class Rule:
    """INSERT INTO a declared element, from a stream. The select gives each column of the target, in its type.

    For a window it gives one more: a BIGINT that is an `events.Op`, or NULL for a word that is none. `given` then
    lists the columns that an UPDATE sets. A rule that closes a loop has its target's `max_depth`.
    """

    target: str
    select: Select
    given: tuple[int, ...] = ()
    max_depth: int | None = None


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
    """An element comes after those that it reads or looks up."""

    elements: tuple[Element, ...]
    rules: tuple[Rule, ...]
    checks: tuple[Check, ...]
    sources: tuple[tuple[str, str], ...]  # Each file's name and text.
    fingerprint: str  # The same for sources that differ only in comments and layout.
    procedures: tuple[Procedure, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, Element]:
        return {element.name.lower(): element for element in self.elements}

    def __getitem__(self, name: str) -> Element:
        return self._by_name[name.lower()]

    def find(self, name: str) -> Element | None:
        return self._by_name.get(name.lower())

    @cached_property
    def postings(self) -> list[tuple[str, str]]:
        """Each stream whose records a rule, in SQL or in Python, takes, with each element that it writes."""
        inserts = [(rule.select.source, rule.target) for rule in self.rules]
        return inserts + [(each.source, target) for each in self.procedures for target in each.targets]

    @property
    def inputs(self) -> tuple[Element, ...]:
        return tuple(element for element in self.elements if element.access is Access.INPUT)
