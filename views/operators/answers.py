"""The list of events that did not simply post."""

from postline.views.events import ANSWERS, RETRIES, Outcome
from postline.views.functions.reason import Reason
from postline.views.plan.types import TEXT
from postline.views.runtime.buffer import FULL, OK, PARKED, Arena
from postline.views.runtime.datum import Datum, DatumVar
from postline.views.runtime.outbox import Outbox
from postline.views.staging import FALSE, Bool, Int, give, routine, select, when

DUPLICATE = -3  # One more status, which only ids give.
_RETRY = -1  # In place of a row.


class Answers:
    def __init__(self, arena: Arena, reason: Reason) -> None:
        self.outbox, self._reason = Outbox.of(arena, ANSWERS, nullable=("row", "code", "reason")), reason
        self.retries = Outbox.of(arena, RETRIES)
        self.done, self.has_clocks_moved = arena.cell(), arena.cell()  # Where the pass stands, as in RETRIES.

    @routine
    def give_retry(self, event: Int, input_number: Int, status: Int) -> None:
        noted = self.retries.count.value
        with when(status == OK):
            moved = Datum.of_bool(self.has_clocks_moved.value != 0)
            self.retries.append([Datum.of_int(event), Datum.of_int(self.done.value), moved])
        with when(self.give(event, input_number, Int.of(_RETRY), status, FALSE) == FULL):
            self.retries.count.value = noted
            give(FULL)

    @routine
    def give(self, event: Int, input_number: Int, row: Int, status: Int, repeat: Bool) -> None:
        outcome = Int.of(Outcome.REJECTED)
        for known, meaning in ((OK, Outcome.POSTED), (DUPLICATE, Outcome.DUPLICATE), (PARKED, Outcome.PARKED)):
            outcome = select(status == known, Int.of(meaning), outcome)
        reason = DatumVar(TEXT)
        with when(outcome >= Outcome.PARKED):
            reason.value = self._reason.text()
        where = [Datum.of_int(event), Datum.of_int(input_number), Datum.of_int(row, null=row == _RETRY)]
        code = Datum.of_int(status, null=outcome != Outcome.REJECTED)
        self.outbox.append([*where, Datum.of_int(outcome), code, Datum.of_bool(repeat), reason.value])
