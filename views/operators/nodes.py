"""Each element of a program as a node: what it keeps, and how it turns its sources' rows into its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from postline.views.functions.site import Site
from postline.views.operators.arrears import Arrears
from postline.views.operators.check import RowCheck
from postline.views.operators.clocks import Clocks, time_of
from postline.views.operators.join import JoinOperator
from postline.views.operators.pipe import Pipe
from postline.views.operators.window import Window
from postline.views.plan.program import Element
from postline.views.runtime.datum import Datum, DatumVar, Row
from postline.views.runtime.layout import Layout
from postline.views.runtime.spool import Spool
from postline.views.runtime.table import Table
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, TRUE, Bool, Int, count, routine, when


class Node:
    """Its spool holds the rows that it has given in this event: a stream's records, or a window's changes."""

    def __init__(self, site: Site, element: Element, clocks: Clocks, window: Window | None, is_read: bool) -> None:
        self.element, self.window, self._site, self._clocks = element, window, site, clocks
        self.pipes: list[Pipe] = []
        self.join: JoinOperator | None = None
        self.sources: Mapping[str, Node] = {}
        self.arrears: Arrears | None = None
        self.only_feeds_deferred = False
        self._is_read = is_read or not element.is_window
        slots = {"retracts": 8 * element.is_window, "time": 64 * bool(clocks.all)}
        self.spool = Spool(site.arena, Layout(element.columns, **{slot: bits for slot, bits in slots.items() if bits}))

    @property
    def tables(self) -> list[Table]:
        parts = [self.window, self.join, *self.pipes]
        return [table for part in parts if part for table in part.tables]

    @property
    def spools(self) -> list[Spool]:
        return [self.spool] if self._is_read else []

    def time_of(self, row: Row, inherited: Int) -> Int:
        column = self.element.event_time
        return inherited if column is None else time_of(row[column])

    def pass_on(self, row: Row, retracts: Bool = FALSE, time: Int | None = None) -> None:
        if self._is_read:
            record = self.spool.append()
            record.write(row)
            if self.element.is_window:
                record["retracts"] = retracts.as_int()
            if self._clocks.all:
                record["time"] = self.time_of(row, self._clocks.record_time.value if time is None else time)

    @contextmanager
    def each_through(self, pipe: Pipe) -> Iterator[tuple[Row, Bool, Int]]:
        """What a pipe makes of this node's rows in the round, with whether each is taken back, and its time."""
        with self.spool.each_of_round() as record:
            retracts = record["retracts"] != 0 if self.element.is_window else FALSE
            with pipe.each_selected(record.in_place(), retracts) as row:
                yield row, retracts, record["time"] if self._clocks.all else Int.of(0)

    @contextmanager
    def each_of_round(self) -> Iterator[tuple[Row, Int]]:
        """A stream's records in the round, each with its time."""
        with self.spool.each_of_round() as record:
            yield record.in_place(), record["time"] if self._clocks.all else Int.of(0)

    @contextmanager
    def each_of_event(self) -> Iterator[Row]:
        with self.spool.each_of_event() as record:
            yield record.in_place()

    def _take(self, row: Row, retracts: Bool, time: Int | None = None) -> None:
        if self.window:
            self.window.take(row, retracts, self._clocks.record_time.value if time is None else time)
        else:
            self.pass_on(row, retracts, time)

    @routine
    def run(self) -> None:
        element = self.element
        for pipe in self.pipes:
            if element.is_ancestry:  # Old links go first, or one could close a loop with a new one.
                with count(2) as phase, self.sources[pipe.select.source].each_through(pipe) as (row, retracts, time):
                    with when(retracts.as_int() != phase):
                        self._take(row, retracts, time)
            else:
                with self.sources[pipe.select.source].each_through(pipe) as selected:
                    self._take(*selected)
        if self.join and element.join:
            self.join.run(self.sources[element.join.left].spool, self.sources[element.join.right].spool, self._take)
        if element.changes_of:
            self.describe_changes("delete", self.pass_on)
        self.end_round()

    def end_round(self) -> None:
        if self.window:
            self.window.end_of_round()
            if self.arrears:
                self.arrears.note_round()
            if self._is_read:
                with when(~self._site.workspace.is_deferring if self.only_feeds_deferred else TRUE):
                    self.window.pass_on_differences(self.pass_on)

    def describe_changes(self, removal: str, take: Callable[[Row], None]) -> None:
        """The records of `changes(window)` for the round. A row that has gone is given as it last stood."""
        for window in filter(None, (source.window for source in self.sources.values())):
            with window.each_difference(window.table.images.start.value) as seen:
                row = [DatumVar(column.type, nullable=column.nullable) for column in self.element.columns]
                cases = (
                    (~seen.is_shown, seen.before, removal),
                    (seen.is_shown & seen.was_shown, seen.after, "update"),
                    (seen.is_shown & ~seen.was_shown, seen.after, "insert"),
                )
                for condition, values, op in cases:
                    with when(condition):
                        for variable, value in zip(row, [*values, Datum.of_text(Text.of(op))], strict=True):
                            variable.value = value
                take([variable.value for variable in row])


def tables_of(nodes: Iterable[Node], rules: Iterable[Pipe]) -> list[Table]:
    parts: list[Node | Pipe] = [*nodes, *rules]
    return [table for part in parts for table in part.tables]


def scratch_of(nodes: Iterable[Node], checks: Iterable[RowCheck]) -> list[Table]:
    """The tables that are empty between events."""
    return [*(table for check in checks for table in check.scratch), *(node.join.pairs for node in nodes if node.join)]
