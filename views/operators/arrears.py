"""The rows of one feeder that the deferred views have yet to hear of, each as those last saw it."""

from collections.abc import Callable, Mapping

from postline.views.functions.site import Site
from postline.views.operators.window import Window
from postline.views.runtime.layout import Record
from postline.views.runtime.table import Table
from postline.views.staging import FALSE, TRUE, Bool, Int, Var, any_of, loop, when


class Arrears:
    def __init__(self, site: Site, window: Window, limits: Mapping[int, int], fan_out: Callable[[], Int]) -> None:
        """`limits` are by column. `fan_out` gives the most rows that the deferred joins could match in a round."""
        self.window, self._site, self._limits, self._fan_out = window, site, limits, fan_out
        self.rows = Table(site.arena, window.table.layout.columns, window.table.key)  # Empty between passes.
        self.vetted = site.arena.cell()  # The feeder's rows below this number are within their limits.

    def note_round(self) -> None:
        """A row of an event that is undone stays here, and then makes no difference. May give FULL."""
        table, workspace = self.window.table, self._site.workspace
        if self._limits:
            with table.each_of_round() as (before, after), when(self._is_over_limit(after), likely=False):
                self.vetted.value = self.vetted.value.min(before["twin"])
                workspace.stop_deferring()
        with when(workspace.is_deferring):
            self._site.reckon_with(self._fan_out())
            with table.each_of_round() as (before, _), when(self.rows.find(key := table.key_of(before)) == 0):
                self.rows.reserve(before.in_place())
                record = self.rows.obtain(key)
                record.write(before.in_place())
                record["state"] = before["state"]

    def _is_over_limit(self, record: Record) -> Bool:
        is_over = Var(FALSE)
        with self.window.shown(record) as row:
            values = ((row[column].canonical().number, limit) for column, limit in self._limits.items())
            is_over.value = any_of(~value.between(-limit, limit) for value, limit in values)
        return is_over.value

    def vet(self) -> Bool:
        """Between events: whether every row is within its limits. May give FULL."""
        if not self._limits:
            return TRUE
        table = self.window.table
        with loop() as vetting:
            vetting.leave((row := self.vetted.value) >= table.top.value)
            self._site.arena.scratch_size.value = Int.of(0)
            vetting.leave(self._is_over_limit(table.at(row)))
            self.vetted.value = row + 1
        return self.vetted.value >= table.top.value

    def change(self, index: Int) -> tuple[Record, Record]:
        """The nth row to have changed, as it was and as it is."""
        before, table = self.rows.at(self.rows.images.at(index)["twin"]), self.window.table
        return before, table.at(table.find(table.key_of(before)))
