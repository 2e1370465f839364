"""Where values come from and what an input reaches, worked out from the plan alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, ColumnRef, Expression, columns_read
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Allocate, Lookup, Running, Select, Unnest, flattened

Path = tuple[Expression | None, ...]
"""For the leading columns of a row, how each follows from an input's record, if it does."""

_PATHS_MAX, _EXPRESSION_SIZE_MAX = 4, 12


def selects_into(program: Program, element: Element) -> list[Select]:
    return [*element.selects, *(rule.select for rule in program.rules if rule.target == element.name)]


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
        starts = {rule.target for rule in program.rules if rule.select.source in reached} - reached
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
        any(element.join or element.is_ancestry for element in program.elements)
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


def _inputs_of(lookup: Lookup) -> Iterator[Expression]:
    yield from (value for _, value in lookup.keys)
    yield from filter(None, (lookup.as_of and lookup.as_of.value, lookup.condition))


def leading_lookups(program: Program) -> set[Lookup]:
    """The lookups whose rows decide what a lookup that can park looks for.

    A parked event is tried again when any such row changes: correcting the first step of a lookup frees it too.
    """
    leading: set[Lookup] = set()
    origins: dict[str, list[set[Lookup]]] = {}

    def follow(select: Select) -> list[set[Lookup]]:
        row = list(origins_of(program[select.source]))
        for step in flattened(select.steps):
            match step:
                case Lookup():
                    read = (n for value in _inputs_of(step) for n in columns_read(value) if n < len(row))
                    earlier = set[Lookup]().union(*(row[n] for n in read))
                    if step.must_find and program[step.window].parks:
                        leading.update(earlier)
                    row += [earlier | {step}] * len(step.aggregates or program[step.window].columns)
                case Unnest():
                    row += [set()] * len(step.items.type.fields)
                case Running() | Allocate():
                    row += [set()] * len(step.aggregates if isinstance(step, Running) else step.shares)
        return [set[Lookup]().union(*(row[n] for n in columns_read(value))) for value in select.columns]

    def origins_of(element: Element) -> list[set[Lookup]]:
        if element.name not in origins:
            columns = origins[element.name] = [set[Lookup]() for _ in element.columns]
            for given in map(follow, selects_into(program, element)):
                for column, lookups in zip(columns, () if element.is_window else given, strict=False):
                    column.update(lookups)
        return origins[element.name]

    for element in program.elements:
        origins_of(element)
    return leading
