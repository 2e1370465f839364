"""Two windows, joined and kept up to date from both sides.

Each side keeps its rows by the values that must be equal. A changed row is stored on its own side and paired with the
other's. Pairs that come and go within a round cancel out before anything downstream sees them. Rows leave both
sides before any enters, so the condition never judges a pair that was never there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.window import put_or_vacate
from postline.views.plan.derived import pinned, references
from postline.views.plan.expressions import Expression
from postline.views.plan.program import Element, Join
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.buffer import attempt
from postline.views.runtime.datum import Datum, Row, joined
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.rows import is_live
from postline.views.runtime.spool import Spool
from postline.views.runtime.table import Reach, Table
from postline.views.staging import FALSE, TRUE, Bool, Int, Span, Var, any_of, count, routine, select, when

MATCHES = "_matches"  # Kept up to date only on a side that keeps its lone rows.


class _Side:
    """A row is stored after its values for the join, and before the count of the other side's rows that match it."""

    def __init__(self, site: Site, window: Element, values: Sequence[Expression], keeps: bool) -> None:
        self.window, self.values, self.keeps = window, values, keeps
        leading = [Column(f"_equal{n}", value.type, value.nullable) for n, value in enumerate(values)]
        rest = [len(values) + column for column in window.key if column not in pinned(window, list(values))]
        columns = [*leading, *window.columns, Column(MATCHES, BIGINT, nullable=False)]
        self.table = Table(site.arena, columns, [*range(len(values)), *rest])
        self._ordering = self.table.ordered(range(len(values))) if rest else None
        self.nothing = [Datum.null_of(column.type) for column in window.columns]

    def row_of(self, record: Record) -> Row:
        return record.in_place()[len(self.values) : -1]

    @contextmanager
    def each_match(self, values: Row) -> Iterator[Int]:
        with when(~any_of(value.null for value in values)):
            key = [value.not_null() for value in values]
            if self._ordering:
                with self._ordering.each_live(key) as (row, _):
                    yield row
            else:
                with when(is_live(self.table.at(row := self.table.find(key)))):
                    yield row


class JoinOperator:
    def __init__(self, site: Site, element: Element, join: Join, left: Element, right: Element) -> None:
        self._site, self._condition = site, join.condition
        self._left = _Side(site, left, [value for value, _ in join.equal], join.keeps_left)
        self._right = _Side(site, right, [value for _, value in join.equal], join.keeps_right)
        self.tables = [self._left.table, self._right.table]
        self._layout = Layout(element.columns)
        columns = [*element.columns, Column("_weight", BIGINT, nullable=False)]
        self.pairs = Table(site.arena, columns, range(len(element.columns)))  # Empty between rounds.

    def reaches(self) -> Iterator[tuple[str, list[Reach]]]:
        """For each side's window, those of its rows."""
        for side, other in ((self._left, self._right), (self._right, self._left)):
            stored = dict(enumerate([*side.values, *references(side.window)]))
            yield side.window.name, [(other.table, dict(enumerate(side.values))), (side.table, stored)]

    def run(self, left: Spool, right: Spool, pass_on: Callable[[Row, Bool], None]) -> None:
        with count(2) as phase:
            for side, other, changes in ((self._left, self._right, left), (self._right, self._left, right)):
                with changes.each_of_round() as change, when(change["retracts"] != phase):
                    self._take(side, other, change.in_place(), phase == 0)
        for weight, retracts in ((-1, TRUE), (1, FALSE)):
            with self.pairs.each_change() as (_, pair), when(pair.get(-1).number == weight):
                pass_on(pair.in_place()[:-1], retracts)
        self.pairs.undo()

    def _take(self, side: _Side, other: _Side, row: Row, retracts: Bool) -> None:
        site, step, matches = self._site.repeating(retracts), select(retracts, Int.of(-1), Int.of(1)), Var(Int.of(0))
        values = [Evaluator(site, row)(value).canonical() for value in side.values]
        with other.each_match(values) as match:
            site.fan_out()
            found = other.row_of(other.table.at(match))
            both = joined(row, found) if side is self._left else joined(found, row)
            with when(Evaluator(site, both)(self._condition).is_true if self._condition else TRUE):
                matches.value += 1
                self._weigh(side, row, found, step)
                if other.keeps:
                    record = other.table.touch(match)
                    before = record.get(-1).number
                    record.set(-1, Datum.of_int(before + step))
                    with when((before == 0) | (before + step == 0)):
                        self._weigh(other, found, None, -step)
        if side.keeps:
            with when(matches.value == 0):
                self._weigh(side, row, None, step)
        put_or_vacate(side.table, joined(values, joined(row, [Datum.of_int(matches.value)])), retracts)

    def _weigh(self, side: _Side, row: Row, partner: Row | None, step: Int) -> None:
        other = self._right if side is self._left else self._left
        halves = [(row, TRUE), (other.nothing, FALSE) if partner is None else (partner, TRUE)]
        (left, has_left), (right, has_right) = halves if side is self._left else reversed(halves)
        pair = Record(self._layout, Span.scratch(self._layout.width))
        pair.write(joined(joined(left, right), [Datum.of_bool(has_left), Datum.of_bool(has_right)]))
        attempt(self._add_weight(pair.span, step))

    @routine
    def _add_weight(self, content: Span, step: Int) -> None:
        pair = self.pairs.obtain(Record(self._layout, content.part(0, self._layout.width)).in_place())
        pair.set(-1, Datum.of_int(pair.get(-1).number + step))
