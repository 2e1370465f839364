"""The columns that a SELECT has so far. Logic Text reads and overwrites them by number, and writes them out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from postline.views.plan.expressions import Expression
from postline.views.sql.source import Name, Span


class Stage(Enum):
    """Of a record's way through a SELECT, in order."""

    FILTER = auto()
    COLUMN = auto()
    OUTPUT = auto()


@dataclass(frozen=True)
class Shape:
    """Makes what is assigned to a column text of this width, or a number of these places."""

    width: int | None = None
    places: int | None = None


@dataclass(frozen=True)
class Selected:
    value: Expression
    alias: str = ""
    shape: Shape = field(default_factory=Shape)


@dataclass(frozen=True)
class Write:
    """A record for the stream that one of `files` names or, with none, a row of the SELECT itself."""

    span: Span
    condition: Expression
    row: Sequence[Expression]
    files: tuple[Name, ...]
    is_input: bool
    stage: Stage


@dataclass
class Selection:
    columns: list[Selected] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    is_open: bool = False  # Whether the next column is being bound.
    shape: Shape = field(default_factory=Shape)  # Of that one.
