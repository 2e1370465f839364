"""What is known of a program while it is being compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from postline.views.faults import did_you_mean
from postline.views.plan.program import Access, Element
from postline.views.sql.limits import NAME_LENGTH_MAX, PROGRAM_SIZE_MAX
from postline.views.sql.source import Abandoned, Faults, Name, Refusal, Source, Span

if TYPE_CHECKING:
    from postline.views.rules.library import Library
    from postline.views.sql.outputs import Branch
    from postline.views.sql.selection import Write


class Catalog:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.elements: dict[str, Element] = {}  # By name in lower case, in dataflow order.
        self.spellings: dict[str, str] = {}  # Of each name that the program defines, compiled yet or not.
        self.doubtful: set[str] = set()  # Names that an unreadable statement may have defined.
        self.is_complete = True  # Whether every file could be read to its end.
        self.back_dated: set[str] = set()  # Windows that say what a late row does.
        self.restating: dict[str, Span] = {}  # Those that restate, and where they say so.
        self.targets: set[str] = set()  # Of INSERT INTO, in lower case.
        self.writes: list[tuple[Write, Branch]] = []  # Of Logic Text into streams, until they become rules.
        self.depths: dict[str, int] = {}  # Each max_depth.
        self.origins: dict[str, frozenset[str]] = {}  # The declared elements that an element's rows are from.
        self.bucket_widths: dict[tuple[str, int], int] = {}  # Microseconds from a column of a hop to its window's end.
        self.libraries: dict[Source, Library] = {}  # The Python whose functions each file can call, if there is any.
        self._fed_by_streams: set[str] = set()
        self._parts: Counter[str] = Counter()
        self._size = 0

    def __getitem__(self, name: str) -> Element:
        return self.elements[name.lower()]

    def add(self, element: Element) -> None:
        self.elements[element.name.lower()] = element
        origins = frozenset[str]().union(*(self.origins[source] for source in element.sources))
        self.origins[element.name] = origins or frozenset((element.name,))
        if self.is_fed_by_stream(element):
            self._fed_by_streams.add(element.name)

    def withdraw(self, part: Element) -> None:
        """Forget a part that nothing reads."""
        del self.elements[part.name.lower()]

    def name_part(self, owner: str) -> str:
        self._parts[owner] += 1
        return f"_{owner}_{self._parts[owner]}"

    def is_fed_by_stream(self, element: Element) -> bool:
        if not element.sources:
            return not element.is_window or element.access is not Access.INPUT or element.name.lower() in self.targets
        return not element.is_window or not self._fed_by_streams.isdisjoint(element.sources)

    def find(self, name: Name) -> Element:
        name = name.span.source.full_name(name)
        if name.folded in self.elements and not name.text.startswith("_"):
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
        sound = []
        for name in names:
            if name.text.startswith("_"):
                self.faults.add(name.span, f"Column names that start with _ are reserved. Rename {name}.")
            elif not 0 < len(name.text) <= NAME_LENGTH_MAX or not name.text.isprintable():
                self.faults.add(name.span, f"Give this column a name of 1 to {NAME_LENGTH_MAX} printable characters.")
            else:
                sound.append(name)
        self.check_distinct_names(sound)

    def check_distinct_names(self, names: Iterable[Name]) -> None:
        seen = set()
        for name in names:
            if name.folded in seen:
                self.faults.add(name.span, f"There is already a column named {name}. Give this one another name.")
            seen.add(name.folded)


def column_index(element: Element, name: Name) -> int:
    names = [column.name for column in element.visible_columns]
    for index, candidate in enumerate(names):
        if candidate.lower() == name.folded:
            return index
    raise Refusal(name.span, f"{element.name} has no column {name}.{did_you_mean(name.text, names)}")
