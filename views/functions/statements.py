"""The statements of Python rules and functions, staged. What touches a window or a stream is left to the caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from postline.views.events import Code
from postline.views.functions.reason import Phrase
from postline.views.functions.site import Site
from postline.views.functions.step import Evaluate
from postline.views.plan.procedures import Assign, Body, Effect, Leave, Loop, Raise, Scope, Statement, When
from postline.views.runtime.datum import Datum, DatumVar, LazyRow, Row
from postline.views.runtime.lists import each_struct
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Var, block, loop, when

COMPUTED_TEXT_BYTES_MAX = 256 << 20  # In one event for a rule, and in one call for a function.
FUNCTION_TURNS_MAX = 1_000_000  # In one call from SQL.
Evaluating = Callable[[Site, Row], Evaluate]


class Frame:
    """One run of a body."""

    def __init__(self, site: Site, body: Body, arguments: Row, evaluating: Evaluating) -> None:
        self.site, self._scopes = site, dict[int, Block]()
        self._earlier_text = Int.of(0)  # The bytes that were computed before, and do not count.
        self.slots = [DatumVar(slot.type, nullable=slot.nullable) for slot in body.slots]
        for slot, argument in zip(self.slots, arguments, strict=False):
            slot.value = argument
        self.evaluate = evaluating(site, LazyRow(len(self.slots), lambda n: self.slots[n].value))

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Assign(slot, value):
                    self.slots[slot].value = self.evaluate(value)
                case When(condition, body):
                    with when(self.evaluate(condition).is_true):
                        self.run(body)
                case Scope(label, body):
                    with block() as self._scopes[label]:
                        self.run(body)
                case Leave(label, moves):
                    self.run(moves)
                    self._scopes[label].leave()
                case Loop():
                    self._loop(statement)
                case Raise(reason):
                    self.site.fail(TRUE, self.evaluate(reason).text.bytes, code=Code.RAISED)
                case _:
                    self.carry_out(statement)

    def _loop(self, statement: Loop) -> None:
        if statement.items is None:
            with loop():
                self._turn(statement)
            return
        with each_struct(self.evaluate(statement.items), statement.items.type, at_least_one=False) as fields:
            for slot, value in zip(statement.slots, fields, strict=True):
                self.slots[slot].value = value
            self._turn(statement)

    def _turn(self, statement: Loop) -> None:
        self.count_turn()
        words = f"a loop passes its limit of {COMPUTED_TEXT_BYTES_MAX >> 20} MiB of computed text"
        self.site.fail(
            self.site.arena.scratch_size.value - self._earlier_text > COMPUTED_TEXT_BYTES_MAX,
            words,
            code=Code.TOO_LARGE,
        )
        self.run(statement.body)

    def count_turn(self) -> None:
        raise NotImplementedError

    def carry_out(self, effect: Effect) -> None:
        raise TypeError(f"only a rule can {type(effect).__name__}")


class _FunctionFrame(Frame):
    """It counts its own turns and text, since a reader may compute it too, outside any event."""

    def __init__(self, site: Site, body: Body, arguments: Row, evaluating: Evaluating) -> None:
        super().__init__(site, body, arguments, evaluating)
        self._name, self._turns = body.name, Var(Int.of(0))
        self._earlier_text = site.arena.scratch_size.value

    def count_turn(self) -> None:
        self._turns.value += 1
        words = f"{self._name} passes its limit of {FUNCTION_TURNS_MAX:,} turns of a loop"
        self.site.fail(self._turns.value > FUNCTION_TURNS_MAX, words, code=Code.TOO_LARGE)


@dataclass(frozen=True, eq=False)
class _Within(Site):
    """Where a failure that the caller lets pass makes the whole call NULL."""

    caller: Site = field(kw_only=True)
    calling: Block = field(kw_only=True)

    def fail(self, condition: Bool, *fault: Phrase, code: Code = Code.ARITHMETIC) -> Bool:
        self.calling.leave(self.caller.fail(condition, *fault, code=code))
        return FALSE


def call_function(site: Site, body: Body, arguments: Row, evaluating: Evaluating) -> Datum:
    if body.result is None:
        raise TypeError(f"{body.name} gives no result")
    result = DatumVar(body.result.type)
    with block() as calling:
        within = _Within(site.workspace, site.owner, caller=site, calling=calling)
        frame = _FunctionFrame(within, body, arguments, evaluating)
        frame.run(body.statements)
        result.value = frame.evaluate(body.result)
    return result.value
