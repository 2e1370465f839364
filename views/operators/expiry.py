"""What the clock does: it expires rows and closes buckets, the longest due first.

That cannot be refused, but what it generates through `changes` is an event of its own, which can. The two are tried
as one transaction. If that is rejected, the rejection is filed and the change is made again on its own.
"""

from postline.views.events import GENERATED_REJECTS
from postline.views.functions.reason import Reason, listing
from postline.views.operators.ageing import Ageing
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.operators.window import Window
from postline.views.runtime.buffer import FULL, OK
from postline.views.runtime.datum import Datum
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, TRUE, Bool, Int, Var, either, give, loop, routine, select, when

NOTHING_DUE = -4  # One more status.


class Expiries:
    def __init__(self, dataflow: Dataflow, waits: Waits) -> None:
        self._dataflow = dataflow
        self.windows = [
            (window, window.ageing, Transaction(dataflow, waits, dataflow.nodes[name]))
            for name, window in dataflow.windows.items()
            if window.ageing
        ]
        self.rejects, self._key = Outbox.of(dataflow.arena, GENERATED_REJECTS), Reason(dataflow.arena)

    @routine
    def run_next(self, event: Int) -> Int:
        """Gives OK, FULL or NOTHING_DUE."""
        due = [ageing.next_due() for _, ageing, _ in self.windows]
        earliest = Int.of(END_OF_TIME)
        for _, since, _ in due:
            earliest = earliest.min(since)
        for (window, ageing, transaction), (row, since, closes) in zip(self.windows, due, strict=True):
            with when((row != 0) & (since == earliest), likely=False):
                self._dataflow.clocks.record_time.value = since
                give(self._run(window, ageing, transaction, row, closes, event))
        return Int.of(NOTHING_DUE)

    @routine
    def _run(self, window: Window, ageing: Ageing, transaction: Transaction, row: Int, closes: Bool, event: Int) -> Int:
        filed, generates, since = self.rejects.count.value, Var(TRUE), self._dataflow.clocks.record_time.value
        with loop():
            transaction.begin()
            self._dataflow.clocks.record_time.value = since
            status = self._try(window, ageing, transaction, row, closes, generates.value, event)
            transaction.end(status)
            with when((status == OK) | (status == FULL) | ~generates.value):
                self.rejects.count.value = select(status == OK, self.rejects.count.value, filed)
                give(status)
            self._file(window, row, event, status)
            generates.value = FALSE
        return Int.of(OK)

    @routine
    def _try(
        self,
        window: Window,
        ageing: Ageing,
        transaction: Transaction,
        row: Int,
        closes: Bool,
        generates: Bool,
        event: Int,
    ) -> None:
        record = window.table.touch(row)
        with either(closes) as (closing, expiring):
            with closing:
                ageing.close(record)
            with expiring:
                window.expire(record)
        self._dataflow.run_unrefusable_round(transaction.start)
        self._dataflow.awaited.forbidden.value = Int.of(1)
        with when(generates):
            transaction.run_queued()
        transaction.emit(event)

    def _file(self, window: Window, row: Int, event: Int, status: Int) -> None:
        element = window.element
        self._key.say(
            *listing((column.name for column in element.key_columns), window.table.key_of(window.table.at(row)))
        )
        where = [Datum.of_int(event), Datum.of_text(Text.of(element.title)), self._key.text()]
        self.rejects.append([*where, Datum.of_int(status), self._dataflow.reason.text()])
