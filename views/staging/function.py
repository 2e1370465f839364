"""The function that this thread is writing, as lines of LLVM's assembly language.

Text is several times quicker to make than llvmlite's objects. LLVM's own time grows with the lines that it is given,
so none is written that cannot be reached, or whose result is already at hand.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Operand = str | int  # A register, or a constant.
CELLS = "%cells"  # The first parameter of every function.
BRANCH_WEIGHTS = '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 2000}'
_WEIGHT = {True: ", !prof !0", False: ", !prof !1", None: ""}

_writing = threading.local()


class Label:
    __slots__ = ("is_reached", "name")

    def __init__(self, name: str) -> None:
        self.name, self.is_reached = name, False


class Function:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.trap = Label("trap")  # Where a broken invariant goes: the process stops, and recovers from its log.
        self.is_reached = True
        # Both of these last until another path joins this one.
        self._computed: dict[str, str] = {}
        self.held: dict[str | int, Any] = {}  # What each variable, by its slot, and each cell, by its number, holds.
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def _name(self) -> int:
        self._names += 1
        return self._names

    def do(self, instruction: str) -> None:
        if self.is_reached:
            self._lines.append(instruction)

    def result(self, instruction: str) -> str:
        if not self.is_reached:
            return "poison"
        self._names += 1
        self._lines.append(f"%v{self._names} = {instruction}")
        return f"%v{self._names}"

    def pure(self, instruction: str) -> str:
        """For a result that depends on the operands alone."""
        if (register := self._computed.get(instruction)) is None:
            register = self._computed[instruction] = self.result(instruction)
        return register

    def forget_cells(self) -> None:
        """After a call, which may have changed any."""
        self.held = {place: value for place, value in self.held.items() if isinstance(place, str)}

    def stack_slot(self, kind: str) -> str:
        self._slots.append(f"{(register := f'%s{self._name()}')} = alloca {kind}")
        return register

    def label(self) -> Label:
        return Label(f"b{self._name()}")

    def end(self, instruction: str) -> None:
        """Nothing is reached after this, until a label is placed."""
        self.do(instruction)
        self.is_reached = False

    def jump(self, target: Label) -> None:
        target.is_reached |= self.is_reached
        self.end(f"br label %{target.name}")

    def fork(self, condition: Operand, target: Label, likely: bool | None, *, on: bool = True) -> None:
        """Jump if the condition is as `on` says, and otherwise go on."""
        if self.is_reached and (taken := f"{condition} {on}") not in self._computed:
            self._computed[taken], target.is_reached, rest = "", True, f"b{self._name()}"
            yes, no = (target.name, rest) if on else (rest, target.name)
            weight = _WEIGHT[likely if on or likely is None else not likely]
            self._lines.append(f"br i1 {condition}, label %{yes}, label %{no}{weight}\n{rest}:")

    def place(self, label: Label, *, is_repeated: bool = False) -> None:
        """Go on at a label. Unless it `is_repeated`, no jump to it may follow."""
        if label.is_reached or is_repeated:
            self.jump(label)
            self.is_reached, self._computed, self.held = label.is_reached, {}, {}
            self.do(f"{label.name}:")

    def text(self, heading: str) -> str:
        trap = ["trap:\ncall void @llvm.trap()\nunreachable"] * self.trap.is_reached
        return "\n".join([f"define {heading} {{", *self._slots, *self._lines, *trap, "}"])

    @contextmanager
    def writing(self) -> Iterator[None]:
        outer = getattr(_writing, "function", None)
        _writing.function = self
        try:
            yield
        finally:
            _writing.function = outer


def current() -> Function:
    function: Function = _writing.function
    return function


def pure(instruction: str) -> str:
    register: str = _writing.function.pure(instruction)
    return register
