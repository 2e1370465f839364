"""Where in a program values are computed, and what happens there to one that cannot be."""

from dataclasses import dataclass

from postline.views.events import Code
from postline.views.functions.reason import Phrase, Reason
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.staging import FALSE, Bool, Int, when

FAN_OUT_ROWS_MAX = 25_000_000


class Workspace:
    """What all the sites of one engine share."""

    def __init__(self, arena: Arena, *, can_defer: bool = False) -> None:
        self.arena, self.reason = arena, Reason(arena)
        self.now = arena.cell()  # The wall clock that was logged with this pass.
        self.reads_now = False  # Whether any code that has been staged computes with it.
        self.unrefusable = arena.cell()  # Set while the clock, and not an event, changes windows.
        self.values_nulled = arena.cell()
        self.fanned_out = arena.cell()  # The rows that `Site.fan_out` has counted in this event.
        self.reckoned = arena.cell()  # The most that it would have counted besides, but for deferring.
        self.defers, self._can_defer = arena.cell(), can_defer
        self._brake = Buffer(arena, 0, lambda _: setattr(self.defers, "held", 0))

    @property
    def is_deferring(self) -> Bool:
        return self.defers.value != 0 if self._can_defer else FALSE

    def stop_deferring(self) -> None:
        """For the rest of the pass. If that changes anything it gives FULL, so that the event starts again."""
        with when(self.is_deferring):
            self._brake.give_full(Int.of(0))


@dataclass(frozen=True, eq=False)
class Site:
    """A lenient site gives NULL when there is nothing to refuse, or when it computes `again` what it once let pass."""

    workspace: Workspace
    owner: str
    lenient: bool = False
    again: Bool = FALSE
    refuses: bool = True

    @property
    def reason(self) -> Reason:
        return self.workspace.reason

    @property
    def arena(self) -> Arena:
        return self.workspace.arena

    def repeating(self, again: Bool) -> "Site":
        return Site(self.workspace, self.owner, self.lenient, again, self.refuses)

    def fan_out(self, added: Int | int = 1) -> None:
        """Count one of the many rows that a row can lead to. That bounds the time and memory of an event."""
        if not self.refuses:
            return
        workspace = self.workspace
        workspace.fanned_out.value = rows = workspace.fanned_out.value + added
        words = f"in {self.owner}, the event passes its limit of {FAN_OUT_ROWS_MAX:,} joined, unnested or looped rows"
        with when(rows + workspace.reckoned.value > FAN_OUT_ROWS_MAX, likely=False):
            workspace.stop_deferring()
            self.reason.reject(workspace.unrefusable.value == 0, Code.TOO_LARGE, words)

    def reckon_with(self, rows: Int) -> None:
        """While deferring: stop, if so many more could take the event past its limit."""
        self.workspace.reckoned.value += rows
        self.fan_out(0)

    def fail(self, condition: Bool, *fault: Phrase, code: Code = Code.ARITHMETIC) -> Bool:
        """Reject the event if the condition holds, or else say whether the value must be NULL."""
        words = f"in {self.owner}, ", *fault
        if not self.lenient or condition is FALSE:
            self.reason.reject(condition, code, *words)
            return FALSE
        with when(condition & ~self.again, likely=False):
            if self.refuses:
                self.reason.reject(self.workspace.unrefusable.value == 0, code, *words)
            self.workspace.values_nulled.value += 1
        return condition
