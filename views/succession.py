"""One engine takes over from another, whose program may differ.

A table that both keep alike changes hands as it is, whatever its size. A window that is made of windows alone has no
totals of its own, so if its rule has changed it is worked out afresh from its sources. Until the successor posts, the
old engine is unharmed, and can go on instead.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from postline.views.carrying import Keepers, Unmatched, carried_columns
from postline.views.conforming import conformed
from postline.views.engine import Engine
from postline.views.operators.transaction import Transaction
from postline.views.operators.uses import USE_PREFIX
from postline.views.operators.window import Window
from postline.views.plan.program import Access, Element
from postline.views.plan.types import Column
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
        keepers = Keepers(new.dataflow), Keepers(old.dataflow)
        followed = {
            name: _columns_followed(name, rows, old.view_state[name], *keepers)
            for name, rows in new.view_state.items()
            if name in old.view_state and rows in keepers[0].by_table
        }
        for element in new.dataflow.program.elements:
            if followed.get(f"{element.name.lower()}.0") and element.is_window:  # Its totals have changed places.
                self.altered.add(element.name)
            self._compare(element)
        for node in reversed(nodes.values()):
            if node.element.name in self._stale:
                self._stale.update(source for source in node.element.sources if not nodes[source].window)
        if expiring := [nodes[name].element for name in self._stale & new.dataflow.clocks.all.keys()]:
            raise CannotCarry(f"{expiring[0].title} cannot keep the ages of its rows under the new rule. {_CURE}")
        stale = {id(table) for name in self._stale for table in nodes[name].tables}
        self._carried = {
            name: _columns_followed(name, rows, old.view_state[name], *keepers)
            for name, rows in new.view_state.items()
            if id(rows) not in stale and name in old.view_state
        }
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
    _take_over(new, old, {name: {} for name in new.input_state.keys() & old.input_state.keys()})
    for name in new.input_cells.keys() & old.input_cells.keys():
        new.input_cells[name].held = old.input_cells[name].held
    for name in new.ids.keys() & old.ids.keys():
        new.ids[name].table.take_over(old.ids[name].table)
    new.next_event = old.next_event


def _take_over(new: Engine, old: Engine, tables: Mapping[str, Mapping[str, str]]) -> None:
    """Each table comes with those of its columns that follow one of another name."""
    for name, renamed in tables.items():
        mine, theirs = new.savers[name], old.savers[name]
        if not renamed and mine.rows.is_like(theirs.rows):
            mine.rows.take_over(theirs.rows)
            continue
        rows = theirs.every()
        columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {a: rows[b] for a, b in renamed.items()}
        for field in (field for field in mine.schema if field.name.startswith(USE_PREFIX)):
            columns.setdefault(field.name, pa.repeat(pa.scalar(0, field.type), len(rows)))
        try:
            mine.load(conformed(pa.table(columns), mine.schema))
        except pa.ArrowInvalid as error:
            raise CannotCarry(f"What {_title(name)} keeps does not fit its new types: {error}. {_CURE}") from None
        if isinstance(mine.rows, Table):
            mine.rows.mark_all()


def _title(table: str) -> str:
    return table.rpartition(".")[0].split()[0]


def _columns_followed(name: str, new: Rows, old: Rows, keepers: Keepers, old_keepers: Keepers) -> dict[str, str]:
    """Those that follow one of another name. Totals may be dropped, and other rows may gain nullable columns."""
    try:
        totals = carried_columns(keepers, old_keepers, new, old)
    except Unmatched as error:
        raise CannotCarry(f"{_title(name)} cannot carry its totals forward: {error}. {_CURE}") from None
    mine, theirs = (
        {each.name.lower(): each for each in rows.layout.columns if not each.name.startswith(USE_PREFIX)}
        for rows in (new, old)
    )
    followed = {column: theirs.get((totals or {}).get(column, column)) for column in mine}
    keys = {tuple(rows.layout.columns[n].name.lower() for n in getattr(rows, "key", ())) for rows in (new, old)}
    is_whole = totals is not None or (len(keys) == 1 and theirs.keys() <= mine.keys())
    if not (is_whole and all(_can_hold(mine[column], before) for column, before in followed.items())):
        raise CannotCarry(f"The rows that {_title(name)} keeps have other columns, types or scales now. {_CURE}")
    return {column: before for column, before in (totals or {}).items() if column != before}


def _can_hold(new: Column, old: Column | None) -> bool:
    if old is None:
        return new.nullable
    return replace(new.type, precision=old.type.precision) == old.type and new.nullable >= old.nullable


def _shown(window: Element) -> object:
    """What decides the rows that readers see of what it keeps."""
    return window.columns, window.key, window.grouping and (window.grouping.having, window.grouping.columns)


def _rule(window: Element) -> Element:
    return replace(window, access=Access.LOCAL, parks=True, common_key=())
