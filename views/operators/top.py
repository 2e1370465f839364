"""The first few rows of each partition. Rows that can be taken back are all kept, since any may have to move up."""

from collections.abc import Callable, Sequence

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.window import Window, put_or_vacate
from postline.views.plan.derived import references
from postline.views.plan.program import Element, Top
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.datum import Datum, Row, joined
from postline.views.runtime.layout import Record
from postline.views.runtime.ordering import Sort
from postline.views.runtime.rows import VACANT
from postline.views.runtime.table import Reach
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Var, select, when

_OUTSIDE, _UNPLACED = 0, -1


class TopWindow(Window):
    """The table's key is the partition, the order and then the element's key. Its last column is the row's place."""

    def __init__(self, site: Site, element: Element, top: Top, *, append_only: bool) -> None:
        self._top, self._values = top, [*top.partition, *(key.value for key in top.order)]
        super().__init__(site, element, None, append_only=append_only)
        sorts = [Sort(n, key.descending, key.nulls_first) for n, key in enumerate(top.order, len(top.partition))]
        self._ordering = self.table.ordered(range(len(top.partition)), sorts)

    def _stored(self) -> tuple[Sequence[Column], Sequence[int]]:
        leading = [Column(f"_sort{n}", value.type, value.nullable) for n, value in enumerate(self._values)]
        key = [*range(len(leading)), *(len(leading) + column for column in self.element.key)]
        return [*leading, *self.element.columns[:-1], Column("_place", BIGINT, nullable=False)], key

    def reaches(self) -> list[Reach]:
        return [(self.table, dict(enumerate([*self._values, *references(self.element)])))]

    def show(self, record: Record, showing: Block, again: Bool = TRUE) -> Row:
        showing.leave(record.get(-1).number <= _OUTSIDE)
        return record.in_place()[len(self._values) :]

    def take(self, row: Row, retracts: Bool, time: Int) -> None:
        stored = joined([*map(Evaluator(self._site.repeating(retracts), row), self._values)], row)
        put_or_vacate(self.table, joined(stored, [Datum.of_int(_UNPLACED)]), retracts)

    def pass_on_differences(self, pass_on: Callable[[Row, Bool], None]) -> None:
        """Two of the table's rows can have one key of the element, so all that leave go first."""
        with self.each_difference(self.table.images.start.value) as seen, when(seen.was_shown):
            pass_on(seen.before, TRUE)
        with self.each_difference(self.table.images.start.value) as seen, when(seen.is_shown):
            pass_on(seen.after, FALSE)

    def _finish_round(self) -> None:
        """A row that leaves from outside the top moves no other."""
        self.table.withdraw_vacated()
        with self.table.each_of_round() as (_, record), when(record.get(-1).number != _OUTSIDE):
            self._place(record.in_place()[: len(self._top.partition)])
        with self.table.each_of_round() as (_, record), when(record.get(-1).number <= _OUTSIDE):
            record.set(-1, Datum.of_int(_OUTSIDE))
            if self._append_only:
                record["state"] = VACANT

    def _place(self, partition: Row) -> None:
        """Rows that had a place come before all that had none, so the first of those past the limit is the end."""
        seen = Var(Int.of(0))
        with self._ordering.each_live(partition) as (row, stop):
            seen.value += 1
            is_inside, had = seen.value <= self._top.limit, self.table.at(row).get(-1).number
            stop(~is_inside & (had == _OUTSIDE))
            place = select(is_inside, Int.of(1) if self.element.columns[-1].hidden else seen.value, Int.of(_OUTSIDE))
            with when(place != had):
                self.table.touch(row).set(-1, Datum.of_int(place))
