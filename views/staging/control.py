"""Control flow in the compiled code, and variables that carry values across it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Generic

from llvmlite import ir

from postline.views.staging.function import builder, current
from postline.views.staging.values import FALSE, TRUE, Bool, Int, V


class Var(Generic[V]):
    """A value made inside a `with` block can only leave it through one of these."""

    def __init__(self, initial: V) -> None:
        self._class, self._type = type(initial), initial.ir.type
        self._slot = current().stack_slot(self._type)
        self.value = initial

    @property
    def value(self) -> V:
        return self._class(builder().load(self._slot, typ=self._type))

    @value.setter
    def value(self, value: V) -> None:
        if value.ir.type != self._type:
            raise TypeError(f"a variable of {self._type} cannot hold {value.ir.type}")
        builder().store(value.ir, self._slot)


def _new_block() -> ir.Block:
    return builder().append_basic_block()


def _fork(condition: Bool, yes: ir.Block, no: ir.Block, likely: bool | None) -> None:
    branch = builder().cbranch(condition.ir, yes, no)
    if likely is not None:
        branch.set_weights([2000, 1] if likely else [1, 2000])


def _jump(target: ir.Block, condition: Bool, likely: bool | None = None) -> None:
    if condition is not FALSE:
        rest = _new_block()
        _fork(condition, target, rest, likely)
        builder().position_at_end(rest)


def _fall_into(target: ir.Block) -> None:
    builder().branch(target)
    builder().position_at_end(target)


class Block:
    def __init__(self) -> None:
        self._start, self._end = _new_block(), _new_block()

    def leave(self, condition: Bool = TRUE, *, likely: bool | None = None) -> None:
        """Go on after the block, as `break` does."""
        _jump(self._end, condition, likely)

    def repeat(self, condition: Bool = TRUE) -> None:
        """Go back to the block's start, as `continue` does."""
        _jump(self._start, condition)


@contextmanager
def block() -> Iterator[Block]:
    """Runs once, unless it is left early or repeated."""
    scope = Block()
    _fall_into(scope._start)
    yield scope
    _fall_into(scope._end)


@contextmanager
def loop() -> Iterator[Block]:
    """Runs until it is left."""
    with block() as scope:
        yield scope
        scope.repeat()


@contextmanager
def count(stop: Int | int, *, start: Int | int = 0, step: int = 1) -> Iterator[Int]:
    """As `for n in range(start, stop, step)`."""
    counter = Var(Int.of(start))
    with loop() as scope:
        n = counter.value
        scope.leave(n >= stop if step > 0 else n <= stop)
        yield n
        counter.value = n + step


@contextmanager
def when(condition: Bool, *, likely: bool | None = None) -> Iterator[None]:
    end = _new_block()
    _jump(end, ~condition, None if likely is None else not likely)
    yield
    _fall_into(end)


@contextmanager
def either(
    condition: Bool, *, likely: bool | None = None
) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
    """`with either(c) as (then, otherwise)`, followed by `with then` and `with otherwise`."""
    yes, no, end = _new_block(), _new_block(), _new_block()

    @contextmanager
    def arm(start: ir.Block) -> Iterator[None]:
        builder().position_at_end(start)
        yield
        builder().branch(end)

    _fork(condition, yes, no, likely)
    yield arm(yes), arm(no)
    builder().position_at_end(end)


def give(result: Int | int) -> None:
    """Return from the compiled function."""
    builder().ret(Int.of(result).ir)
    builder().position_at_end(_new_block())


def ensure(invariant: Bool) -> None:
    """Stop the process unless this holds. It guards against our own bugs, never against bad input."""
    _jump(current().trap, ~invariant)
