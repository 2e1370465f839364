"""What is known of a program while it is being compiled."""

from collections.abc import Iterable

from postline.views.faults import did_you_mean
from postline.views.plan.program import Element
from postline.views.sql.limits import NAME_LENGTH_MAX, PROGRAM_SIZE_MAX
from postline.views.sql.source import Abandoned, Faults, Name, Refusal, Span


class Catalog:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.elements: dict[str, Element] = {}  # By name in lower case, in dataflow order.
        self.spellings: dict[str, str] = {}  # Of each name that the program defines, compiled yet or not.
        self.doubtful: set[str] = set()  # Names that an unreadable statement may have defined.
        self.is_complete = True  # Whether every file could be read to its end.
        self.back_dated: set[str] = set()  # Windows that say what a late row does.
        self.origins: dict[
            str, frozenset[str]
        ] = {}  # The declared streams and windows that an element's rows are from.
        self._size = 0

    def __getitem__(self, name: str) -> Element:
        return self.elements[name.lower()]

    def add(self, element: Element) -> None:
        self.elements[element.name.lower()] = element
        self.origins[element.name] = self.origins_of(element)

    def origins_of(self, element: Element) -> frozenset[str]:
        if not element.selects:
            return frozenset((element.name,))
        return frozenset().union(*(self.origins[select.source] for select in element.selects))

    def find(self, name: Name) -> Element:
        name = name.span.source.full_name(name)
        if name.folded in self.elements:
            return self.elements[name.folded]
        if name.folded in self.spellings or name.folded in self.doubtful or not self.is_complete:
            raise Abandoned
        hint = did_you_mean(name.text, self.spellings.values())
        raise Refusal(name.span, f"There is no stream, window or view named {name}.{hint}")

    def spend(self, size: int, span: Span) -> None:
        """Count values and operations against the program's limit. Past it, compiling stops."""
        self._size += size
        if self._size > PROGRAM_SIZE_MAX:
            self.faults.add(span, f"The program has over {PROGRAM_SIZE_MAX:,} values and operations. Split it.")
            self.faults.raise_if_any()

    def check_column_names(self, names: Iterable[Name]) -> None:
        seen = set()
        for name in names:
            if name.text.startswith("_"):
                self.faults.add(name.span, f"Column names that start with _ are reserved. Rename {name}.")
            elif not 0 < len(name.text) <= NAME_LENGTH_MAX or not name.text.isprintable():
                self.faults.add(name.span, f"Give this column a name of 1 to {NAME_LENGTH_MAX} printable characters.")
            elif name.folded in seen:
                self.faults.add(name.span, f"There is already a column named {name}. Give this one another name.")
            seen.add(name.folded)


def column_index(element: Element, name: Name) -> int:
    names = [column.name for column in element.visible_columns]
    for index, candidate in enumerate(names):
        if candidate.lower() == name.folded:
            return index
    raise Refusal(name.span, f"{element.name} has no column {name}.{did_you_mean(name.text, names)}")
