"""What the clock does: it expires rows and closes buckets, the longest due first.

That cannot be refused, but what it generates through `changes` is an event of its own, which can. The two are tried
as one transaction. If that is rejected, the rejection is filed and the change is made again on its own.
"""

import pyarrow as pa

from postline.views.events import GENERATED_REJECTS, Code
from postline.views.functions.reason import Reason, listing
from postline.views.operators.ageing import Ageing
from postline.views.operators.clocks import NO_TIME
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.operators.window import Window
from postline.views.plan.lineage import reached_in_event
from postline.views.plan.types import TEXT, Column
from postline.views.runtime.buffer import FULL, OK
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.rows import KeyedRows
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.text import Text
from postline.views.runtime.transfer import Saver
from postline.views.staging import FALSE, TRUE, Bool, Int, Var, either, give, loop, routine, select, when

_WHICH = ["window", "key"]
NOTHING_DUE = -4  # One more status.


class Expiries:
    def __init__(self, dataflow: Dataflow, waits: Waits) -> None:
        self._dataflow, self._since = dataflow, dataflow.arena.cell()  # When the change under way fell due.
        self.windows = [
            (window, window.ageing, Transaction(dataflow, waits, dataflow.nodes[name], is_generated=True))
            for name, window in dataflow.windows.items()
            if window.ageing
        ]
        self.rejects, self._key = Outbox.of(dataflow.arena, GENERATED_REJECTS), Reason(dataflow.arena)
        # While verdicts stand: the windows and keys whose generated events were rejected at the time.
        self._rejected = KeyedRows(dataflow.arena, [Column(name, TEXT, nullable=False) for name in _WHICH], (0, 1))
        self._rejected_saver = Saver(self._rejected)

    def start_pass(self, rejected: pa.Table | None) -> None:
        """Takes the GENERATED_REJECTS that must be so again."""
        if rejected is not None or self._rejected.count.held:
            self._rejected_saver.load((rejected or GENERATED_REJECTS.empty_table()).select(_WHICH))
            self._rejected.tidy()

    @routine
    def run_next(self, event: Int) -> Int:
        """Gives OK, FULL or NOTHING_DUE."""
        due = [ageing.next_due() for _, ageing, _ in self.windows]
        earliest = Int.of(END_OF_TIME)
        for _, since, _ in due:
            earliest = earliest.min(since)
        for (window, ageing, transaction), (row, since, closes) in zip(self.windows, due, strict=True):
            with when((row != 0) & (since == earliest), likely=False):
                self._since.value = since
                exits = self._dataflow.exits
                calls = exits.made.value if exits else None
                status = self._run(window, ageing, transaction, row, closes, event)
                if exits and calls is not None:  # Its first try starts again too.
                    exits.made.value = select(status == FULL, calls, exits.made.value)
                give(status)
        return Int.of(NOTHING_DUE)

    @routine
    def _run(self, window: Window, ageing: Ageing, transaction: Transaction, row: Int, closes: Bool, event: Int) -> Int:
        filed, generates = self.rejects.count.value, Var(TRUE)
        with loop():
            transaction.begin()
            self._dataflow.clocks.record_time.value = self._since.value if ageing.clock.is_timed else Int.of(NO_TIME)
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
        transaction.number(event)
        record = window.table.touch(row)
        with either(closes) as (closing, expiring):
            with closing:
                ageing.close(record)
            with expiring:
                window.expire(record)
        self._dataflow.run_unrefusable_round(transaction.start)
        self._dataflow.awaited.forbidden.value = Int.of(1)
        with when(generates):
            transaction.run_queued(self._dataflow.verdicts_stand.value != 0)
            self._refuse_endless(window)
            with when(self._rejected.count.value != 0, likely=False):
                was_rejected = self._rejected.find(self._which(window, row)) != 0
                self._dataflow.reason.reject(was_rejected, Code.CHECK_FAILED, "it was rejected at the time")
        transaction.emit(event)

    def _refuse_endless(self, start: Window) -> None:
        """Generated events have no `max_depth` between them, so a loop of them must move on in time."""
        program, retention = self._dataflow.program, start.element.retention
        is_counted, reached = bool(retention and retention.rows), reached_in_event(program, start.element)
        for window, ageing, _ in self.windows:
            if window.element in reached and start.element in reached_in_event(program, window.element):
                words = f"an expiry in {start.element.title} puts a row in {window.element.title} that expires at once"
                with window.table.each_change(window.unchecked.value) as change:
                    repeats = ageing.repeats(*change, self._since.value, is_counted=is_counted)
                    self._dataflow.reason.reject(repeats, Code.TOO_DEEP, words)

    def _which(self, window: Window, row: Int) -> Row:
        element = window.element
        self._key.say(
            *listing((column.name for column in element.key_columns), window.table.key_of(window.table.at(row)))
        )
        return [Datum.of_text(Text.of(element.title)), self._key.text()]

    def _file(self, window: Window, row: Int, event: Int, status: Int) -> None:
        where = [Datum.of_int(event), *self._which(window, row)]
        self.rejects.append([*where, Datum.of_int(status), self._dataflow.reason.text()])
