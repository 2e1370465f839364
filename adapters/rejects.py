"""Rejects as a stream, which a sink may take beside the program's own outputs, with the same guarantee."""

from typing import Protocol, runtime_checkable

from postline.views.plan.program import Access, Element
from postline.views.plan.types import BIGINT, TEXT, TIMESTAMP, Column

REJECTS = Element(
    "(rejects)",  # No program can declare this name.
    Access.OUTPUT,
    is_window=False,
    columns=(
        Column("event", BIGINT),
        Column("input", TEXT),
        Column("code", TEXT),
        Column("reason", TEXT),
        Column("position", TEXT),
        Column("time", TIMESTAMP),
        Column("original", TEXT),
        Column("original_base64", TEXT),
    ),
)


@runtime_checkable
class TakesRejects(Protocol):
    """While this is true, a sink is sent REJECTS and keeps a place for it, though its `outputs` do not name it."""

    @property
    def takes_rejects(self) -> bool: ...
