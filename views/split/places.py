"""The three places in which an element's rows can lie, and what is known of a program's."""

from dataclasses import dataclass
from enum import Enum, auto

from postline.views.plan.lineage import influenced
from postline.views.plan.program import Element, Program
from postline.views.split.crossings import Crossing
from postline.views.split.holding import NOTHING, Holding
from postline.views.split.numbering import Numbering


class Place(Enum):
    SHARED = auto()  # Every shard and the format phase have all its rows.
    SHARDED = auto()  # Each row is on one shard.
    MERGED = auto()  # Only the format phase has its rows.


@dataclass(frozen=True)
class Rows:
    place: Place
    holding: Holding

    @staticmethod
    def without_key(place: Place, width: int) -> "Rows":
        return Rows(place, (NOTHING,) * width)


class Places:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.keyed = [source for source in program.inputs if source.common_key]
        self.rows: dict[str, Rows] = {}
        self.crossings: list[Crossing] = []
        self.folded: set[str] = set()  # The merged groupings of which each shard can keep a partial.
        self.unshared = influenced(program, (source.name for source in self.keyed))
        self.numbers = Numbering(program, self.unshared)

    def __getitem__(self, name: str) -> Place:
        return self.rows[name].place

    def refuse(self, element: Element, message: str, *near: str) -> None:
        self.crossings.append(Crossing(element.title, message, near))

    def mixing(self, target: Element, shared: str) -> str:
        origins = [each.name for each in self.program.inputs if shared in influenced(self.program, [each.name])]
        origin = min(origins, key=lambda name: self.program[name].is_window, default=shared)
        return (
            f"{target.title} takes rows by common key, and also rows of {origin}, which every shard gets and so would "
            f"repeat. Give {origin} a common_key, or keep its rows apart."
        )
