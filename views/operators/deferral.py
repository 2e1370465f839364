"""In long passes, the views that `plan.deferrable` names hear of each changed row once, before anyone reads them.

An event that could make one of them fail is undone. They then catch up, and take that event and the rest of the pass
one at a time. So every verdict, and every row after the pass, is what it would have been anyway. Whether a pass defers
follows from its commit's events and the rows before it, so a replay finds the same deletions.
"""

from collections import Counter

from postline.views.events import Events
from postline.views.operators.arrears import Arrears
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.plan.lineage import reached_in_event
from postline.views.runtime.buffer import attempt
from postline.views.staging import Int, all_of, count, routine, when

EVENTS_A_ROW_MIN = 2.0  # With fewer, noting a feeder's changes costs a simple view more than it saves.
_PASSES_EXPECTED = 4  # A commit that goes on is taken to end up so many times as long.
_SCATTERED_SHARE_MAX = 1 / 8


class Deferral:
    def __init__(self, dataflow: Dataflow, waits: Waits) -> None:
        self._dataflow, program, arrears = dataflow, dataflow.program, dataflow.arrears
        self._is_wanted, self._is_followed = dataflow.arena.cell(), dataflow.arena.cell()
        self._feeders = [
            (each, Transaction(dataflow, waits, dataflow.nodes[name], within=dataflow.deferred), dataflow.arena.cell())
            for name, each in arrears.items()
        ]
        self._events = Counter[str]()  # By input, in this pass and those that it follows.
        self._fed = {
            source.name: [arrears[e.name].window.table for e in reached_in_event(program, source) if e.name in arrears]
            for source in program.inputs
        }

    def start_pass(self, events: Events, is_followed: bool) -> None:
        """It pays where many events change each row of a feeder. Where they are scattered, it costs."""
        if not self._feeders:
            return
        if not self._is_followed.held:
            self._events.clear()
        self._events.update({name: len(records) for name, records in events.records.items()})
        crowded = scattered = 0
        for name, so_far in self._events.items():
            expected = so_far * (_PASSES_EXPECTED if is_followed else 1)
            for table in self._fed[name]:
                if expected > EVENTS_A_ROW_MIN * table.count.held:
                    crowded = max(crowded, so_far)
                else:
                    scattered = max(scattered, so_far)
        self._is_followed.held = is_followed
        self._is_wanted.held = crowded > 1 and scattered < _SCATTERED_SHARE_MAX * crowded

    def forget_vetting(self) -> None:
        """Call when a feeder's rows have been replaced."""
        for arrears, _, _ in self._feeders:
            arrears.vetted.held = 0

    def begin(self) -> None:
        """At each start of the pass's kernel. May give FULL."""
        if self._feeders:
            workspace = self._dataflow.workspace
            with when(self._is_wanted.value != 0):
                workspace.defers.value = all_of([arrears.vet() for arrears, _, _ in self._feeders]).as_int()
                self._is_wanted.value = Int.of(0)
            with when(~workspace.is_deferring):
                attempt(self._catch_up())

    def end(self) -> None:
        if self._feeders:
            self._dataflow.workspace.defers.value = Int.of(0)
            with when(self._is_followed.value == 0):
                attempt(self._catch_up())

    @routine
    def _catch_up(self) -> None:
        """The rows that have left go first, since one of a top can take the key of another."""
        for arrears, transaction, cursor in self._feeders:
            with when((total := arrears.rows.images.count.value) != 0):
                with count(2 * total, start=cursor.value) as step:
                    cursor.value, is_late = step, step >= total
                    index = step - total * is_late.as_int()
                    with when(arrears.window.is_shown(arrears.change(index)[1]).as_int() == is_late.as_int()):
                        transaction.begin()
                        transaction.end(status := self._pass_on(arrears, transaction, index))
                        attempt(status)
                arrears.rows.undo()
                cursor.value = Int.of(0)

    @routine
    def _pass_on(self, arrears: Arrears, transaction: Transaction, index: Int) -> None:
        with arrears.window.difference(*arrears.change(index)) as seen:
            seen.pass_on(transaction.start.pass_on)
        self._dataflow.run_deferred(transaction.start)
        transaction.emit(Int.of(0))
