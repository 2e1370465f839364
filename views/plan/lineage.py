"""Where values come from and what an input reaches, worked out from the plan alone."""

from collections.abc import Iterator

from postline.views.plan.expressions import ColumnRef, Expression, columns_read
from postline.views.plan.program import Element, Lookup, Program, Select

Copies = tuple[int | None, ...]
"""For each column of an element, the column of an input that it repeats unchanged, if any."""

_PATHS_MAX = 4


def selects_into(program: Program, element: Element) -> list[Select]:
    return [*element.selects, *(rule.select for rule in program.rules if rule.target == element.name)]


def reached_in_round(program: Program, start: Element) -> list[Element]:
    """The views that one record of `start` can change, in dataflow order."""
    reached = {start.name: start}
    for element in program.elements:
        if any(select.source in reached for select in element.selects):
            reached[element.name] = element
    return list(reached.values())[1:]


def reached_in_event(program: Program, start: Element) -> list[Element]:
    """`start` and all that follows from it, through posting rules too, in the program's order."""
    reached, frontier = {start.name}, {start.name}
    while frontier:
        fed = (e for e in program.elements if any(select.source in frontier for select in selects_into(program, e)))
        frontier = {element.name for element in fed} - reached
        reached |= frontier
    return [element for element in program.elements if element.name in reached]


def loses_rows(program: Program, window: Element) -> bool:
    """Whether a row can ever leave a window. Totals of streams, for one, only grow in number."""
    grouping = window.grouping
    return not grouping or bool(grouping.having) or any(program[select.source].is_window for select in window.selects)


def copied(expression: Expression, copies: Copies) -> int | None:
    return copies[expression.index] if isinstance(expression, ColumnRef) and expression.index < len(copies) else None


class Paths:
    """A few of the ways in which an input's columns arrive, unchanged, at each stream."""

    def __init__(self, program: Program, start: Element) -> None:
        self._program = program
        self._known: dict[str, list[Copies]] = {start.name: [tuple(range(len(start.columns)))]}

    def to(self, name: str) -> list[Copies]:
        if name not in self._known:
            element = self._program[name]
            self._known[name] = [] if element.is_window else self.through_selects(element)
        return self._known[name]

    def through_selects(self, element: Element) -> list[Copies]:
        """As far as the element's selects, before any grouping."""
        selects = selects_into(self._program, element)
        paths = (
            tuple(copied(c, path) for c in select.columns) for select in selects for path in self.to(select.source)
        )
        return list(dict.fromkeys(paths))[:_PATHS_MAX]


def _inputs_of(lookup: Lookup) -> Iterator[Expression]:
    yield from (value for _, value in lookup.keys)
    yield from filter(None, (lookup.as_of and lookup.as_of.value, lookup.condition))


def leading_lookups(program: Program) -> set[Lookup]:
    """The lookups whose rows decide what a lookup that can park looks for.

    A parked event is tried again when any such row changes: correcting the first step of a lookup frees it too.
    """
    leading: set[Lookup] = set()
    origins: dict[str, list[set[Lookup]]] = {}

    def origins_of(element: Element) -> list[set[Lookup]]:
        if element.name not in origins:
            columns = origins[element.name] = [set[Lookup]() for _ in element.columns]
            for select in selects_into(program, element):
                row = list(origins_of(program[select.source]))
                for lookup in (step for step in select.steps if isinstance(step, Lookup)):
                    read = (n for value in _inputs_of(lookup) for n in columns_read(value) if n < len(row))
                    steps = set[Lookup]().union(*(row[n] for n in read))
                    if not lookup.outer and program[lookup.window].parks:
                        leading.update(steps)
                    row += [steps | {lookup}] * len(program[lookup.window].columns)
                for column, value in zip(columns, () if element.is_window else select.columns, strict=False):
                    column.update(*(row[n] for n in columns_read(value)))
        return origins[element.name]

    for element in program.elements:
        origins_of(element)
    return leading
