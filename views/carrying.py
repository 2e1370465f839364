"""Which of an old program's totals each of a new one's carries forward. Their places in the text mean nothing.

A key or a total follows the one that is computed just as it is. Failing that, it follows the only one of its kind that
feeds columns of the same names, or that also reads the same columns. Anything less certain is refused.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from postline.views.operators.dataflow import Dataflow
from postline.views.operators.grouped import GroupedWindow
from postline.views.operators.totals import Totals
from postline.views.plan.expressions import Call, ColumnRef, Expression, columns_read
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Aggregate, Allocate, Lookup, Running, Select, Unnest, flattened
from postline.views.runtime.rows import Rows


class Unmatched(Exception):
    """The message names what has nothing to follow."""


class _Meaning(NamedTuple):
    """How a value is computed, by the names of the columns that it reads and not by their places."""

    digest: str
    columns: frozenset[str]


def _meaning(label: object, parts: Iterable[_Meaning] = ()) -> _Meaning:
    given = [*parts]
    digest = hashlib.sha256(repr((label, [part.digest for part in given])).encode()).hexdigest()
    return _Meaning(digest, frozenset[str]().union(*(part.columns for part in given)))


def _named(name: str) -> _Meaning:
    return _Meaning(name.lower(), frozenset([name.lower()]))


def _of(value: Expression, row: Sequence[_Meaning]) -> _Meaning:
    if isinstance(value, ColumnRef):
        return row[value.index]
    if isinstance(value, Call):
        return _meaning(value.function.name, (_of(argument, row) for argument in value.arguments))
    return _meaning((value.value, value.type.scale))


def _kind(aggregate: Aggregate) -> Hashable:
    order = tuple((key.descending, key.nulls_first) for key in aggregate.order)
    return aggregate.function.name, aggregate.distinct, aggregate.distance, order


def _of_aggregate(aggregate: Aggregate, row: Sequence[_Meaning]) -> _Meaning:
    values = (aggregate.argument, aggregate.filter, *(key.value for key in aggregate.order))
    return _meaning(_kind(aggregate), (_of(value, row) for value in values if value))


@dataclass(frozen=True)
class _Part:
    """A key, or the columns that are kept for one aggregate."""

    kind: Hashable
    meaning: _Meaning
    feeds: frozenset[str]  # Columns of the view.
    stored: Sequence[str]


class _Keeper(NamedTuple):
    title: str
    totals: Totals
    parts: list[_Part]


class Keepers:
    """The tables of totals that streams feed."""

    def __init__(self, dataflow: Dataflow) -> None:
        self._program: Program = dataflow.program
        self._columns: dict[str, list[_Meaning]] = {}
        self.by_table: dict[Rows, _Keeper] = {}
        owned = [(node.element, pipe) for node in dataflow.nodes.values() for pipe in node.pipes]
        for owner, pipe in [*owned, *((self._program[rule.target], pipe) for rule, pipe in dataflow.rules)]:
            for step, totals, table in pipe.running:
                row = self._row(pipe.select, until=step)
                feeds = _feeds(owner, () if owner.grouping else pipe.select.columns, len(row) - len(step.partition))
                keys = [(_of(key, row), frozenset[str]()) for key in step.partition]
                self.by_table[table] = _Keeper(
                    owner.title, totals, [*_parts(totals, keys, step.aggregates, row, feeds)]
                )
        for window in dataflow.windows.values():
            element, grouping = window.element, window.element.grouping
            if isinstance(window, GroupedWindow) and grouping and not self._program[element.sources[0]].is_window:
                row, feeds = self._selected(element), _feeds(element, grouping.columns, 0)
                keys = [(_of(key, row), feeds(n)) for n, key in enumerate(grouping.keys)]
                parts = [*_parts(window.totals, keys, grouping.aggregates, row, feeds)]
                self.by_table[window.table] = _Keeper(element.title, window.totals, parts)

    def _selected(self, element: Element) -> list[_Meaning]:
        rows = [[_of(value, row) for value in each.columns] for each in element.selects for row in [self._row(each)]]
        return rows[0] if len(rows) == 1 else [_meaning("union", column) for column in zip(*rows, strict=True)]

    def _row(self, select: Select, until: Running | None = None) -> list[_Meaning]:
        source = self._program[select.source]
        if source.name not in self._columns:  # The compiler's own streams have no names to go by.
            is_inner = source.part_of and source.selects and not source.is_window
            self._columns[source.name] = (
                self._selected(source) if is_inner else [_named(c.name) for c in source.columns]
            )
        row = [*self._columns[source.name]]
        for step in flattened(select.steps):
            match step:
                case Running() if step is until:
                    break
                case Lookup():
                    window = self._program[step.window]
                    found = [_named(f"{window.title}.{column.name}") for column in window.columns]
                    row += [_of_aggregate(each, row + found) for each in step.aggregates] or found
                case Unnest():
                    row += [_named(field.name) for field in step.items.type.fields]
                case Running():
                    row += [_of_aggregate(each, row) for each in step.aggregates]
                case Allocate():
                    row += [_meaning("share", [_of(each.amount, row), _of(each.weight, row)]) for each in step.shares]
        return row

    def meanings(self, title: str) -> set[_Meaning]:
        return {part.meaning for keeper in self.by_table.values() if keeper.title == title for part in keeper.parts}


def _feeds(element: Element, columns: Sequence[Expression], first: int) -> Callable[[int], frozenset[str]]:
    named = [*zip(element.columns, columns, strict=False)]
    return lambda n: frozenset(column.name.lower() for column, value in named if first + n in columns_read(value))


def _parts(
    totals: Totals,
    keys: Sequence[tuple[_Meaning, frozenset[str]]],
    aggregates: Sequence[Aggregate],
    row: Sequence[_Meaning],
    feeds: Callable[[int], frozenset[str]],
) -> Iterator[_Part]:
    for n, (meaning, fed) in enumerate(keys):
        yield _Part("key", meaning, fed, [totals.columns[n].name])
    yield _Part("rows", _meaning("rows"), frozenset(), [totals.columns[len(keys)].name])
    for sharing, stored in totals.shares():
        fed = frozenset[str]().union(*(feeds(len(keys) + aggregates.index(each)) for each in sharing))
        yield _Part(_kind(sharing[0]), _of_aggregate(sharing[0], row), fed, [totals.columns[n].name for n in stored])


def carried_columns(new: Keepers, old: Keepers, table: Rows, old_table: Rows) -> Mapping[str, str] | None:
    """For each stored column of a table of totals, the old table's that it follows. Raises Unmatched."""
    mine, theirs = new.by_table.get(table), old.by_table.get(old_table)
    if not (mine and theirs):
        if mine or theirs:
            raise Unmatched("it keeps another kind of rows")
        return None
    known, wanted = old.meanings(mine.title), new.meanings(mine.title)
    left, found = [*theirs.parts], dict[int, _Part]()
    tests: list[Callable[[_Part, _Part], object]] = [
        lambda a, b: a.meaning == b.meaning and a.feeds == b.feeds,
        lambda a, b: a.meaning == b.meaning,
        # One that has only moved to another table of the view is no changed rule.
        lambda a, b: a.feeds & b.feeds and a.meaning not in known and b.meaning not in wanted,
        lambda a, b: tests[2](a, b) and a.meaning.columns == b.meaning.columns,
        # One whose old rule is still in use elsewhere in the view can be told only by what it reads.
        lambda a, b: a.feeds & b.feeds and a.meaning.columns == b.meaning.columns and a.meaning not in known,
    ]
    for test in tests:
        pending = {n: part for n, part in enumerate(mine.parts) if n not in found}
        pairs = [(n, b) for n, a in pending.items() for b in left if a.kind == b.kind and test(a, b)]
        for n, before in pairs:
            if sum(m == n or other is before for m, other in pairs) == 1:
                found[n] = before
                left.remove(before)
    for n, part in enumerate(mine.parts):
        if n not in found or len(part.stored) != len(found[n].stored):
            name = f"its column {min(part.feeds)}" if part.feeds else "a key or a total of it"
            raise Unmatched(f"{name} follows no one {'key' if part.kind == 'key' else 'total'} that it has kept")
    if any(part.kind == "key" for part in left):
        raise Unmatched("it has fewer keys")
    names = {a: b for n, part in enumerate(mine.parts) for a, b in zip(part.stored, found[n].stored, strict=True)}
    if theirs.totals.bags and (left or any(a != b for a, b in names.items())):
        raise Unmatched("it has a DISTINCT total, and so its keys and totals must stay in their order")
    return names
