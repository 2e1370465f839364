"""One engine takes over from another, whose program may differ.

A table that both keep alike changes hands as it is, whatever its size. A window that is made of windows alone has no
totals of its own, so if its rule has changed it is worked out afresh from its sources. Until the successor posts, the
old engine is unharmed, and can go on instead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from postline.views.conforming import conformed
from postline.views.engine import Engine
from postline.views.operators.transaction import Transaction
from postline.views.operators.uses import USE_PREFIX
from postline.views.operators.window import Window
from postline.views.plan.expressions import columns_read
from postline.views.plan.program import Access, Element
from postline.views.runtime.buffer import attempt
from postline.views.runtime.rows import Rows
from postline.views.runtime.table import Table
from postline.views.staging import Arguments, Int, count, routine

_CURE = "Use --history rebuild, or give the new rule a new name."


class CannotCarry(Exception):
    """The message says why."""


class Succession:
    """The views' side. Making one compiles what it needs. `new` was made not to begin, and has had no event."""

    def __init__(self, new: Engine, old: Engine) -> None:
        self._new, self._old, self._cursor = new, old, new.dataflow.arena.cell()
        self.altered: set[str] = set()  # The windows whose rows may differ.
        self._stale: set[str] = set()
        nodes = new.dataflow.nodes
        for element in new.dataflow.program.elements:
            self._compare(element)
        for node in reversed(nodes.values()):
            if node.element.name in self._stale:
                self._stale.update(source for source in node.element.sources if not nodes[source].window)
        if expiring := [nodes[name].element for name in self._stale & new.dataflow.clocks.all.keys()]:
            raise CannotCarry(f"{expiring[0].title} cannot keep the ages of its rows under the new rule. {_CURE}")
        stale = {id(table) for name in self._stale for table in nodes[name].tables}
        self._carried = [
            name for name, rows in new.view_state.items() if id(rows) not in stale and name in old.view_state
        ]
        for name in self._carried:
            if not _can_hold(new.view_state[name], old.view_state[name]):
                raise CannotCarry(f"The totals that {_title(name)} keeps have other columns or types now. {_CURE}")
        sources = {source for name in self._stale for source in nodes[name].element.sources} - self._stale
        self._seeding = [
            new.dataflow.arena.kernel(partial(self._seed, window, Transaction(new.dataflow, new.waits, nodes[name])))
            for name, window in new.dataflow.windows.items()
            if name in sources
        ]
        carried = {id(new.view_state[name]) for name in self._carried}
        self._beginning = new.posting_pass.beginning(lambda window: id(window.table) not in carried, self._stale)
        for kernel in self._seeding:
            kernel.compile()

    def _compare(self, element: Element) -> None:
        new, old = self._new.dataflow, self._old.dataflow
        before = old.program.find(element.name)
        if not element.is_window:
            return
        if before is None or _shown(before) != _shown(element):
            self.altered.add(element.name)
        if element.sources and all(new.program[source].is_window for source in element.sources):
            is_alike = before and _rule(before) == _rule(element) and self.altered.isdisjoint(element.sources)
            if not (is_alike and (element.name in new.windows) == (element.name in old.windows)):
                self._stale.add(element.name)
                self.altered.add(element.name)
        elif before and before.is_window and (moved := [*_moved_totals(before, element)]):
            raise CannotCarry(f"{element.title}.{moved[0]} is made of other totals now. {_CURE}")

    def _seed(self, window: Window, transaction: Transaction, _: Arguments) -> None:
        @routine
        def pass_on(row: Int) -> None:
            with window.shown(window.table.at(row)) as shown:
                transaction.start.pass_on(shown)
            self._new.dataflow.run_unrefusable_round(transaction.start, self._stale, is_refusable=True)

        with count(window.table.top.value, start=self._cursor.value) as row:
            self._cursor.value = row
            transaction.begin()
            transaction.end(status := pass_on(row))
            attempt(status)

    def carry_out(self) -> None:
        """Raises CannotCarry if a stale window cannot be worked out."""
        new, old = self._new, self._old
        _take_over(new, old, self._carried)
        for name in new.view_cells.keys() & old.view_cells.keys():
            new.view_cells[name].held = old.view_cells[name].held
        new.next_event = old.next_event
        self._beginning()
        for kernel in self._seeding:
            self._cursor.held = 0
            if new.dataflow.arena.run(kernel):
                raise CannotCarry(f"The new rule cannot be computed: {new.dataflow.reason.held}.")


def take_over_inputs(new: Engine, old: Engine) -> None:
    """The ids, the parked events and the count of late rows. `new` keeps parked events wherever `old` has any."""
    _take_over(new, old, new.input_state.keys() & old.input_state.keys())
    for name in new.input_cells.keys() & old.input_cells.keys():
        new.input_cells[name].held = old.input_cells[name].held
    for name in new.ids.keys() & old.ids.keys():
        new.ids[name].table.take_over(old.ids[name].table)
    new.next_event = old.next_event


def _take_over(new: Engine, old: Engine, names: Iterable[str]) -> None:
    for name in names:
        mine, theirs = new.savers[name], old.savers[name]
        if mine.rows.is_like(theirs.rows):
            mine.rows.take_over(theirs.rows)
        else:
            rows = theirs.every()
            for field in mine.schema:
                if field.name.startswith(USE_PREFIX) and field.name not in rows.column_names:
                    rows = rows.append_column(field, [pa.repeat(pa.scalar(0, field.type), len(rows))])
            try:
                mine.load(conformed(rows, mine.schema))
            except pa.ArrowInvalid as error:
                raise CannotCarry(f"What {_title(name)} keeps does not fit its new types: {error}. {_CURE}") from None
            if isinstance(mine.rows, Table):
                mine.rows.mark_all()


def _title(table: str) -> str:
    return table.rpartition(".")[0].split()[0]


def _can_hold(new: Rows, old: Rows) -> bool:
    """Columns may be added if they can be NULL, and may have other numbers of digits."""
    mine, theirs = (
        {each.name.lower(): each for each in rows.layout.columns if not each.name.startswith(USE_PREFIX)}
        for rows in (new, old)
    )
    added = (column for name, column in mine.items() if name not in theirs)
    keys = ([rows.layout.columns[n].name.lower() for n in getattr(rows, "key", ())] for rows in (new, old))
    return (
        all(column.nullable for column in added)
        and len({*map(tuple, keys)}) == 1
        and all(
            name in mine
            and replace(mine[name].type, precision=column.type.precision) == column.type
            and mine[name].nullable >= column.nullable
            for name, column in theirs.items()
        )
    )


def _shown(window: Element) -> object:
    """What decides the rows that readers see of what it keeps."""
    return window.columns, window.key, window.grouping and (window.grouping.having, window.grouping.columns)


def _rule(window: Element) -> Element:
    return replace(window, access=Access.LOCAL, parks=True, common_key=())


def _moved_totals(before: Element, after: Element) -> Iterator[str]:
    """Totals are carried by their places, so each column that stays must still be made of the same ones."""
    if before.grouping and after.grouping:
        read = {
            column.name.lower(): {*columns_read(value)}
            for column, value in zip(before.columns, before.grouping.columns, strict=True)
        }
        for column, value in zip(after.columns, after.grouping.columns, strict=True):
            was = read.get(column.name.lower())
            if was and was.isdisjoint(columns_read(value)):
                yield column.name
