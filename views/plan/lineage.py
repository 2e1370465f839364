"""Where values come from and what an input reaches, worked out from the plan alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, ColumnRef, Expression
from postline.views.plan.procedures import Procedure
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.selects import AggregateFunction, Grouping, Lookup, Select, Unnest, flattened

Path = tuple[Expression | None, ...]
"""For the leading columns of a row, how each follows from an input's record, if it does."""

_PATHS_MAX, _EXPRESSION_SIZE_MAX = 4, 12


def selects_into(program: Program, element: Element) -> list[Select]:
    return [*element.selects, *(rule.select for rule in program.rules if rule.target == element.name)]


def opened_windows(program: Program, procedures: Iterable[Procedure]) -> set[str]:
    """Those that these Python rules name."""
    return {each.element for rule in procedures for each in rule.parameters if program[each.element].is_window}


def consulted_windows(program: Program) -> set[str]:
    """Those whose rows a lookup, a Python rule, a check or `changes` reads in the course of an event."""
    selects = (select for element in program.elements for select in selects_into(program, element))
    names = {lookup.window for select in selects for lookup in select.lookups}
    names |= opened_windows(program, program.procedures) | {check.element for check in program.checks}
    return names | {element.changes_of for element in program.elements if element.changes_of}


def stored_windows(program: Program) -> list[Element]:
    """The windows whose rows someone needs. Any other only passes its changes on."""
    # One that is not stored passes on a row that has not changed, which would make it young again. A join never does.
    aged = {source for e in program.elements if e.retention for source in e.sources if not program[source].join}
    needed = consulted_windows(program) | aged
    return [
        element
        for element in program.elements
        if element.is_window
        and (
            element.access is not Access.LOCAL
            or element.name in needed
            or not element.sources
            or any((element.grouping, element.top, element.is_ancestry, element.retention))
        )
    ]


def reached_in_round(program: Program, start: Element, through: Callable[[Element], bool] = bool) -> list[Element]:
    """The views that one record of `start` can change, in dataflow order."""
    reached = {start.name: start}
    for element in program.elements:
        if any(source in reached and through(program[source]) for source in element.sources):
            reached[element.name] = element
    return list(reached.values())[1:]


def reached_in_event(program: Program, start: Element) -> list[Element]:
    """`start` and all that follows from it, through posting rules too, in the program's order."""
    reached: set[str] = set()
    starts = {start.name}
    while starts:
        for name in starts:
            reached |= {name, *(view.name for view in reached_in_round(program, program[name]))}
        starts = {target for source, target in program.postings if source in reached} - reached
    return [element for element in program.elements if element.name in reached]


def upstream_windows(program: Program, names: Iterable[str]) -> set[str]:
    """These windows, and those whose rows they are made of."""
    found = set(names)
    for element in reversed(program.elements):
        if element.name in found:
            found.update(source for source in element.sources if program[source].is_window)
    return found


def is_append_only(program: Program, view: Element) -> bool:
    """Whether the rows that go into a view are never taken back."""
    return not any(program[source].is_window for source in view.sources)


def loses_rows(program: Program, window: Element) -> bool:
    """Whether a row can ever leave a window. Totals of streams, for one, only grow in number."""
    grouping = window.grouping
    return not grouping or bool(grouping.having or window.retention) or not is_append_only(program, window)


def fans_out(program: Program) -> bool:
    """Whether the data, and not the program alone, decides how many rows an event makes."""
    selects = [select for element in program.elements for select in selects_into(program, element)]
    return (
        bool(program.procedures)
        or any(element.join or element.is_ancestry for element in program.elements)
        or any(rule.max_depth is not None for rule in program.rules)
        or any(isinstance(step, Unnest) for select in selects for step in flattened(select.steps))
        or any(lookup.scans(program[lookup.window].key) for select in selects for lookup in select.lookups)
    )


def timed_elements(program: Program) -> set[str]:
    """Those that have an event time, of their own or inherited. The others go by arrival."""
    timed: set[str] = set()
    for element in program.elements:
        if element.event_time is not None or not timed.isdisjoint(element.sources):
            timed.add(element.name)
    return timed


def substituted(expression: Expression, path: Path) -> Expression | None:
    """The same value, computed from the input's record, unless it needs more than that or is too long to pay."""
    if isinstance(expression, ColumnRef):
        return path[expression.index] if expression.index < len(path) else None
    if not isinstance(expression, Call):
        return expression
    arguments = tuple(filter(None, (substituted(argument, path) for argument in expression.arguments)))
    call = replace(expression, arguments=arguments)
    return call if len(arguments) == len(expression.arguments) and _size(call) <= _EXPRESSION_SIZE_MAX else None


def _size(expression: Expression) -> int:
    return 1 + sum(map(_size, expression.arguments)) if isinstance(expression, Call) else 1


class Paths:
    """A few of the ways in which an input's record arrives at each element."""

    def __init__(self, program: Program, start: Element) -> None:
        self._program, self._start = program, start
        self._known: dict[str, list[Path]] = {start.name: [references(start)]}

    def to(self, name: str) -> list[Path]:
        """The rows that an element gives."""
        if name not in self._known:
            element, self._known[name] = self._program[name], []  # Which ends a loop of rules.
            paths = [] if element.is_ancestry else self.into(name)
            if grouping := element.grouping:
                paths = [_through(grouping.columns, _through(grouping.keys, path)) for path in paths]
            self._known[name] = paths
        return self._known[name]

    def into(self, name: str) -> list[Path]:
        """The rows that it takes, before any grouping."""
        element = self._program[name]
        if element is self._start:
            return self._known[name]
        selects = selects_into(self._program, element)
        paths = [_through(each.columns, path) for each in selects for path in self.to(each.source)]
        if join := element.join:
            width = len(self._program[join.left].columns)
            paths += [*self.to(join.left), *((None,) * width + path for path in self.to(join.right))]
        return list(dict.fromkeys(paths))[:_PATHS_MAX]


def _through(columns: Iterable[Expression], path: Path) -> Path:
    return tuple(substituted(column, path) for column in columns)


def summed_columns(program: Program, stream: Element) -> set[int]:
    """Those of a stream that a check on it, or a view of it, adds up as they are."""
    paths, own = Paths(program, stream), [references(stream)]
    groupings: list[tuple[Grouping | None, Sequence[Path]]] = [
        (check.grouping, own) for check in program.checks if check.element == stream.name
    ]
    groupings += [(element.grouping, paths.into(element.name)) for element in program.elements if element.grouping]
    values = (
        substituted(aggregate.argument, path)
        for grouping, reaching in groupings
        for aggregate in (grouping.aggregates if grouping else ())
        if aggregate.function is AggregateFunction.SUM and aggregate.argument
        for path in reaching
    )
    return {value.index for value in values if isinstance(value, ColumnRef)}


def influenced(program: Program, names: Iterable[str]) -> set[str]:
    """These elements, and all that read or look up any of them, however indirectly."""
    found, size = set(names), 0
    while size < (size := len(found)):
        for element in program.elements:
            selects = selects_into(program, element)
            read = [*element.sources, *(s.source for s in selects), *(k.window for s in selects for k in s.lookups)]
            if not found.isdisjoint(read):
                found.add(element.name)
        for procedure in program.procedures:
            if not found.isdisjoint([procedure.source, *opened_windows(program, [procedure])]):
                found.update(procedure.targets)
    return found


def as_of_lookups(program: Program, window: str) -> list[Lookup]:
    selects = (select for element in program.elements for select in selects_into(program, element))
    return [*dict.fromkeys(k for select in selects for k in select.lookups if k.window == window and k.as_of)]
