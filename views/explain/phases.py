"""What each phase of a program's split does, or why it has none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from postline.views.faults import Fault, ProgramError
from postline.views.plan.program import Access, Program
from postline.views.split import split


@dataclass(frozen=True)
class Partial:
    name: str
    of: str
    holds: str  # "totals" or "rows".


@dataclass(frozen=True)
class Phases:
    faults: Sequence[Fault] = ()  # If there are any, it cannot be split.
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shared: Sequence[str] = ()
    sharded: Sequence[str] = ()  # The outputs that the shards publish.
    partials: Sequence[Partial] = ()
    formatted: Sequence[str] = ()  # The other outputs.


def phases(program: Program) -> Phases:
    try:
        found = split(program)
    except ProgramError as error:
        return Phases(error.faults)
    outputs = [element.name for element in program.elements if element.access is Access.OUTPUT]
    partials = map(found.extract.__getitem__, found.partials)
    return Phases(
        keys=found.keys,
        shared=found.shared,
        sharded=[name for name in outputs if name in found.sharded],
        partials=[Partial(each.name, each.title, "totals" if each.grouping else "rows") for each in partials],
        formatted=[name for name in outputs if name not in found.sharded],
    )
