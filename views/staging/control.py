"""Control flow in the compiled code, and variables that carry values across it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Generic

from postline.views.staging.function import Label, current
from postline.views.staging.values import FALSE, TRUE, Bool, Int, V


class Var(Generic[V]):
    """A value made inside a `with` block can only leave it through one of these."""

    def __init__(self, initial: V) -> None:
        self._like, self._slot = initial, current().stack_slot(initial.type)
        self.value = initial

    @property
    def value(self) -> V:
        function = current()
        if self._slot not in function.held:
            function.held[self._slot] = self._like.at(function.result(f"load {self._like.type}, ptr {self._slot}"))
        value: V = function.held[self._slot]
        return value

    @value.setter
    def value(self, value: V) -> None:
        if value.type != self._like.type:
            raise TypeError(f"a variable of {self._like.type} cannot hold {value.type}")
        function = current()
        function.do(f"store {value.type} {value.ir}, ptr {self._slot}")
        function.held[self._slot] = value


def _jump(target: Label, condition: Bool, likely: bool | None = None, *, on: bool = True) -> None:
    if condition is not TRUE and condition is not FALSE:
        current().fork(condition.ir, target, likely, on=on)
    elif (condition is TRUE) == on:
        current().jump(target)


class Block:
    def __init__(self) -> None:
        self._start, self._end = current().label(), current().label()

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
    current().place(scope._start, is_repeated=True)
    yield scope
    current().place(scope._end)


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
    end = current().label()
    _jump(end, condition, None if likely is None else not likely, on=False)
    yield
    current().place(end)


@contextmanager
def either(
    condition: Bool, *, likely: bool | None = None
) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
    """`with either(c) as (then, otherwise)`, followed by `with then` and `with otherwise`."""
    function = current()
    yes, no, end = function.label(), function.label(), function.label()

    @contextmanager
    def arm(start: Label) -> Iterator[None]:
        function.place(start)
        yield
        function.jump(end)

    _jump(yes, condition, likely)
    function.jump(no)
    yield arm(yes), arm(no)
    function.place(end)


def give(result: Int | int) -> None:
    """Return from the compiled function."""
    current().end(f"ret i64 {Int.of(result).ir}")


def ensure(invariant: Bool) -> None:
    """Stop the process unless this holds. It guards against our own bugs, never against bad input."""
    _jump(current().trap, invariant, on=False)
