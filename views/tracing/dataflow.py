"""A dataflow that reports each event that touches one row: what it added there, and the rows that led to that.

A group counts whether or not it is shown, so that the events from before it passed HAVING, or closed, are listed too.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.dataflow import EVENT_COLUMN, Dataflow
from postline.views.operators.lookup import LookupStep
from postline.views.operators.nodes import Node
from postline.views.operators.window import Window
from postline.views.plan.expressions import Literal
from postline.views.plan.lineage import influenced, selects_into
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Allocate, Lookup, flattened
from postline.views.plan.types import BOOLEAN, DIGITS_MAX, DOUBLE, TEXT, Column, Kind, Type
from postline.views.runtime.buffer import OK, Arena
from postline.views.runtime.datum import Datum, DatumVar, Row, same_rows
from postline.views.runtime.layout import Record
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.rows import is_live
from postline.views.staging import Arguments, Bool, Int, Var, block, count, give, routine, select, when
from postline.views.tracing.trails import CHANGE, Trails, TrailSpool, follow

_FLAGS = [Column(name, BOOLEAN, nullable=False) for name in ("_by_clock", "_has_more")]


@dataclass(frozen=True)
class Target:
    """One row of a window. `key` has a value for each of its key columns."""

    window: Element
    key: Sequence[pa.Array]

    @cached_property
    def amounts(self) -> list[Column]:
        """Its numeric columns outside the key, in types that are wide enough for a difference."""
        columns = (each for each in self.window.visible_columns if each not in self.window.key_columns)
        return [Column(each.name, _widened(each.type), False) for each in columns if _is_numeric(each.type)]


def _is_numeric(kind: Type) -> bool:
    return kind.is_exact or kind == DOUBLE


def _widened(kind: Type) -> Type:
    return replace(kind, precision=DIGITS_MAX) if kind.is_exact else kind


def _literal(value: pa.Array, kind: Type) -> Literal:
    if value.null_count or kind in (TEXT, BOOLEAN, DOUBLE):
        return Literal(value[0].as_py(), kind)
    data = value.buffers()[1].slice(value.offset * value.type.byte_width, value.type.byte_width)
    return Literal(int.from_bytes(data, "little", signed=True), kind)


def behind(program: Program, window: str) -> list[Element]:
    """The elements that have a bearing on a window, and itself."""
    return [element for element in program.elements if window in influenced(program, [element.name])]


class _TrailLookup(LookupStep):
    trails: Trails | None = None  # Unless it has no bearing on the row.
    is_allocated = False  # Then each share depends on every row that it finds.

    @contextmanager
    def apply(self, row: Row) -> Iterator[Row]:
        before = self.trails.current.value if self.trails else None
        with super().apply(row) as extended:
            yield extended
            if self.trails and before is not None and not self.is_allocated:
                self.trails.current.value = before

    def _accept(self, candidate: Int, row: Row, result: list[DatumVar]) -> Bool:
        accepted = super()._accept(candidate, row, result)
        if self.trails:
            with when(accepted):
                self.trails.note(self.window.element, [column.value for column in result])
        return accepted


class TracingDataflow(Dataflow):
    """The target may be of a later program. Where this one has no such key or column, nothing is added to it."""

    lookup_step = _TrailLookup
    may_defer = False

    def __init__(
        self, target: Target, arena: Arena, program: Program, outputs: Collection[str], keeps_parked: Collection[str]
    ) -> None:
        super().__init__(arena, program, outputs, keeps_parked)
        self._target, self._window = target, self._window_of(target)
        self.trails = Trails(arena)
        self.changes = Outbox(arena, [CHANGE, EVENT_COLUMN, *_FLAGS, *target.amounts])
        self.next_change, self.has_overflowed, self._by_clock = arena.cell(), arena.cell(), arena.cell()
        self._held = Outbox(arena, [CHANGE, *target.amounts])
        self._reading = arena.kernel(self._read)
        if self._window:
            self._lay_trails(behind(program, self._window.element.name))

    @property
    def reports(self) -> list[Outbox]:
        return [self.changes, *(each.outbox for each in self.trails.references.values())]

    def _window_of(self, target: Target) -> Window | None:
        element = self.program.find(target.window.name)
        if element is None or _shape(element.key_columns) != _shape(target.window.key_columns):
            return None
        return self.windows.get(element.name)

    def _lay_trails(self, elements: Sequence[Element]) -> None:
        selects = [each for element in elements for each in selects_into(self.program, element)]
        allocations = (step for each in selects for step in flattened(each.steps) if isinstance(step, Allocate))
        allocated = {step for each in allocations for step in flattened(each.steps) if isinstance(step, Lookup)}
        for step in (step for pipe in self.pipes if pipe.select in selects for step in pipe.lookups):
            if isinstance(step, _TrailLookup):
                step.trails, step.is_allocated = self.trails, step.lookup in allocated
                self.trails.add_window(step.window.element)
        self.queue.order = TrailSpool(self.trails, self.queue.order)
        for node in (self.nodes[element.name] for element in elements):
            node.spool = TrailSpool(self.trails, node.spool)
            if node.join:
                follow(self.trails, node.join.pairs)
            if node.window:
                follow(self.trails, node.window.table)
                if node.element.retention:
                    self.trails.add_window(node.element)

    def run_unrefusable_round(
        self, start: Node, within: Collection[str] | None = None, *, is_refusable: bool = False
    ) -> None:
        """The row that has expired starts the trail."""
        self._by_clock.value = Int.of(1)
        if (window := start.window) and start.element.retention and start.element.name in self.trails.references:
            with window.table.each_change() as (before, _), window.shown(before) as row:
                self.trails.note(start.element, row)
                window.table.touch(before["twin"])
        super().run_unrefusable_round(start, within, is_refusable=is_refusable)

    def conclude(self, reached: Collection[Node], event: Int) -> None:
        if self._window and self.nodes[self._window.element.name] in reached:
            counts = [outbox.count.value for outbox in self.reports]
            with when((status := self._report(self._window, event)) != OK, likely=False):
                for outbox, rows in zip(self.reports, counts, strict=True):
                    outbox.count.value = rows
                give(status)

    def end_event(self) -> None:
        self.trails.clear()
        self._by_clock.value = Int.of(0)

    @routine
    def _report(self, window: Window, event: Int) -> None:
        table, key, first = window.table, self._key(window), Var(Int.of(-1))
        with count(table.images.count.value) as index:
            with when(same_rows(table.key_of(table.images.at(index)), key), likely=False):
                self.trails.reach(self.trails.current.value)
                first.value = select(first.value < 0, index, first.value)
        with when(first.value >= 0, likely=False):
            before = table.images.at(first.value)
            after, change = table.at(before["twin"]), self.next_change.value
            with when(is_live(before) | is_live(after)):
                added = [*map(self._difference, self._amounts(window, after), self._amounts(window, before))]
                flags = [Datum.of_bool(self._by_clock.value != 0), Datum.of_bool(self.trails.report(change))]
                self.changes.append([Datum.of_int(change), Datum.of_int(event), *flags, *added])
                self.next_change.value = change + 1

    def _key(self, window: Window) -> Row:
        evaluate = Evaluator(Site(self.workspace, window.element.title), [])
        pairs = zip(self._target.key, window.element.key_columns, strict=True)
        return [evaluate(_literal(value, column.type)).canonical() for value, column in pairs]

    def _amounts(self, window: Window, record: Record) -> Row:
        """A NULL counts as zero, and so does a row that is not there."""
        places = {shape: index for index, shape in enumerate(_shape(map(_as_amount, window.element.columns)))}
        amounts = [DatumVar(column.type, nullable=False) for column in self._target.amounts]
        with block() as showing:
            showing.leave(~is_live(record))
            row = window.latest(record, showing)
            for amount, shape in zip(amounts, _shape(self._target.amounts), strict=True):
                if shape in places:
                    value = row[places[shape]].canonical()
                    amount.value = Datum(shape[1], (value.number.signed(amount.value.number.bits),))
        return [amount.value for amount in amounts]

    def _difference(self, after: Datum, before: Datum) -> Datum:
        if after.type.kind is Kind.DOUBLE:
            return Datum(DOUBLE, ((after.double - before.double).to_bits(),))
        wide = after.number.signed(256) - before.number.signed(256)
        with when((wide >= 10**DIGITS_MAX) | (wide <= -(10**DIGITS_MAX)), likely=False):
            self.has_overflowed.value = Int.of(1)
        return Datum(after.type, (wide.signed(128),))

    def held(self) -> dict[str, Any]:
        """The row's amounts, between passes."""
        self.arena.run(self._reading)
        rows = self._held.take()
        return {column.name: rows[column.name][0].as_py() if rows else 0 for column in self._target.amounts}

    def _read(self, _: Arguments) -> None:
        if window := self._window:
            record = window.table.at(window.table.find(self._key(window)))
            self._held.append([Datum.of_int(0), *self._amounts(window, record)])


def _as_amount(column: Column) -> Column:
    return replace(column, type=_widened(column.type))


def _shape(columns: Iterable[Column]) -> list[tuple[str, Type]]:
    return [(column.name.lower(), column.type) for column in columns]
