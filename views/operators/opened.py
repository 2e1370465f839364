"""A window as a Python rule has it: the rows of one common key, which it finds, steps through and changes at once.

A row is known by its number, which it keeps to the end of the event, even once deleted. Each step searches the
ordering anew, so the rule may insert and delete as it goes.
"""

from collections.abc import Sequence

from postline.views.events import Code, Op
from postline.views.functions.reason import listing
from postline.views.functions.site import Site
from postline.views.operators.window import Window, refuse_null
from postline.views.plan.expressions import Expression
from postline.views.plan.procedures import Parameter
from postline.views.runtime.datum import Datum, DatumVar, Row
from postline.views.runtime.rows import VACANT, is_live
from postline.views.runtime.table import Reach
from postline.views.staging import Int, Span, Var, block, either, loop, select, when

_ROW_TEXT_SHIFT = 4  # Each 16 bytes of text that are written count as a row, towards the limit of an event.


class OpenedWindow:
    def __init__(self, site: Site, window: Window, parameter: Parameter) -> None:
        self._site, self._window, self._table, self.element = site, window, window.table, window.element
        self.common = sorted(parameter.common, key=lambda pair: self.element.key.index(pair[0]))
        is_ordered = parameter.is_scanned and len(self.common) < len(self.element.key)
        group_key = [window.stored_index(column) for column, _ in self.common]
        self._ordering = window.table.ordered(group_key) if is_ordered else None

    def reach(self, record: Sequence[Expression]) -> Reach:
        return self._table, {self._window.stored_index(column): record[given] for column, given in self.common}

    def common_key(self, record: Row) -> Row:
        return [record[given].canonical() for _, given in self.common]

    def refuse_null_key(self, record: Row) -> None:
        for column, given in self.common:
            words = (
                f"{self.element.columns[column].name} is missing or NULL, and is the common key of {self._site.owner}"
            )
            self._site.reason.reject(record[given].null, Code.BAD_VALUE, words)

    def find(self, key: Row) -> Int:
        row = self._table.find(key)
        return select(self._window.is_shown(self._table.at(row)), row, Int.of(0))

    def seek(self, common_key: Row, after: Int, *, backwards: bool) -> Int:
        """After 0 comes the first row, and after the last comes 0."""
        if (ordering := self._ordering) is None:
            return select(after == 0, self.find(common_key), Int.of(0))
        root, row = ordering.group(common_key)["root"], Var(after)
        with loop() as seeking:
            with either(row.value == 0) as (starting, going_on):
                with starting:
                    row.value = ordering.end(root, backwards)
                with going_on:
                    row.value = ordering.neighbour(root, row.value, backwards)
            seeking.leave(row.value == 0)
            seeking.leave(self._window.is_shown(self._table.at(row.value)), likely=True)
        return row.value

    def read(self, row: Int, column: int) -> Datum:
        declared = self.element.columns[column]
        value = DatumVar(declared.type, nullable=declared.nullable)
        with block() as showing:
            value.value = self._window.show(self._table.at(row), showing)[column]
        return value.value

    def put(self, values: Row, time: Int, *, must_be_new: bool) -> None:
        count_text(self._site, values)
        op = Int.of(Op.INSERT if must_be_new else Op.UPSERT)
        self._window.apply(values, op, Span.constant(bytes(len(values))), time)

    def update(self, row: Int, column: int, value: Datum, time: Int) -> None:
        element, record, reason = self.element, self._table.touch(row), self._site.reason
        with when(~is_live(record), likely=False):
            named = listing((each.name for each in element.key_columns), self._table.key_of(record))
            self._site.fail(~is_live(record), f"{element.name} has no row with ", *named, code=Code.KEY_MISSING)
        refuse_null(reason, element, element.columns[column], value.null)
        count_text(self._site, [value])
        record.set(column, value if element.columns[column].nullable else value.not_null())
        self._window.stamp(record, time)

    def delete(self, row: Int) -> None:
        self._table.touch(row)["state"] = VACANT
        if self._ordering:  # Or each later step would have to pass it.
            self._ordering.withdraw(row)


def count_text(site: Site, values: Row) -> None:
    """A table keeps all the text that an event writes, even to one place, so a loop must not write without end."""
    if lengths := [value.canonical().text.length for value in values if value.type.is_bytes]:
        site.fan_out(sum(lengths, Int.of(0)) >> _ROW_TEXT_SHIFT)
