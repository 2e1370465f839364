"""Python rules and functions, as statements over numbered slots. An expression reads slot n as its column n.

Helpers have been inlined, so nothing calls anything. A row of a window is held as a BIGINT, which is NULL for none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from postline.views.plan.expressions import Expression
from postline.views.plan.types import Column


@dataclass(frozen=True)
class Assign:
    """The value has the slot's type. If the slot is not nullable, it is known not to be NULL."""

    slot: int
    value: Expression


@dataclass(frozen=True)
class When:
    condition: Expression
    body: Sequence[Statement]


@dataclass(frozen=True)
class Scope:
    label: int
    body: Sequence[Statement]


@dataclass(frozen=True)
class Leave:
    """Make the moves, and go on after the Scope that has this label."""

    label: int
    moves: Sequence[Assign]


@dataclass(frozen=True)
class Loop:
    """Runs until it is left, or else once for each struct of a list, whose fields are then in the slots."""

    body: Sequence[Statement]
    items: Expression | None = None
    slots: Sequence[int] = ()


@dataclass(frozen=True)
class Raise:
    """Rejects the event. The reason is TEXT."""

    reason: Expression


@dataclass(frozen=True)
class Seek:
    """The common key's next row in key order, as the window now stands. After NULL comes the first."""

    window: str
    slot: int
    after: Expression
    backwards: bool


@dataclass(frozen=True)
class Find:
    """The row that has this whole key. A value has its column's type, or both are exact."""

    window: str
    slot: int
    key: Sequence[Expression]


@dataclass(frozen=True)
class Read:
    """A row that has been deleted reads as it last stood."""

    window: str
    slot: int
    row: Expression
    column: int


@dataclass(frozen=True)
class Update:
    window: str
    row: Expression
    column: int
    value: Expression


@dataclass(frozen=True)
class Delete:
    window: str
    row: Expression


@dataclass(frozen=True)
class Put:
    """Posts a record to a stream, or writes a row of a window. It gives each column, in its type."""

    target: str
    values: Sequence[Expression]
    must_be_new: bool = False


Effect = Seek | Find | Read | Update | Delete | Put
Statement = Assign | When | Scope | Leave | Loop | Raise | Effect


@dataclass(frozen=True)
class Body:
    """The first slots hold a rule's record, or a function's arguments. A function has a `result`, and no Effect."""

    name: str
    slots: tuple[Column, ...]
    statements: Sequence[Statement] = field(hash=False)
    result: Expression | None = None


@dataclass(frozen=True)
class Exit:
    """`digest` changes with its code. `files` are the program's Python, by module, each as its path and text."""

    module: str
    digest: str
    files: tuple[tuple[str, tuple[str, str]], ...] = field(compare=False)


@dataclass(frozen=True)
class Parameter:
    """A window or stream that a rule names. `common` pairs the columns of its common key with those of the record.

    One that is written, and closes a loop, has its `max_depth`.
    """

    element: str
    common: tuple[tuple[int, int], ...]
    is_written: bool = False
    is_scanned: bool = False
    max_depth: int | None = None


@dataclass(frozen=True)
class Procedure:
    """A Python rule. A call for each record of `source` queues up as an INSERT INTO row does.

    It changes windows at once. The views then take all those changes in one round, and its posts have queued.
    """

    name: str
    source: str
    parameters: tuple[Parameter, ...]
    code: Body | Exit

    @property
    def targets(self) -> list[str]:
        return [parameter.element for parameter in self.parameters if parameter.is_written]


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, When | Scope | Loop):
            yield from walk(statement.body)
