"""Which lookups and running totals each column of a stream is made of."""

from collections.abc import Iterator

from postline.views.plan.expressions import Expression, columns_read
from postline.views.plan.lineage import selects_into
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Allocate, Lookup, Running, Select, Unnest, flattened

Steps = set[Lookup | Running]


class Origins:
    """`leading` are the lookups whose rows decide what a lookup that can park looks for.

    A parked event is tried again when any such row changes: correcting the first step of a lookup frees it too.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._columns: dict[str, list[Steps]] = {}
        self.leading: Steps = set()
        for element in program.elements:
            self._of(element)

    def of_value(self, element: Element, value: Expression) -> Steps:
        return _read_by(value, self._of(element))

    def _of(self, element: Element) -> list[Steps]:
        if element.name not in self._columns:
            columns = self._columns[element.name] = [Steps() for _ in element.columns]
            for given in map(self._follow, selects_into(self._program, element)):
                for column, steps in zip(columns, () if element.is_window else given, strict=False):
                    column.update(steps)
            for procedure in self._program.procedures:  # Any column may be made of any of its record's.
                if element.name in procedure.targets and not element.is_window:
                    read = Steps().union(*self._of(self._program[procedure.source]))
                    for column in columns:
                        column.update(read)
        return self._columns[element.name]

    def _follow(self, select: Select) -> list[Steps]:
        program = self._program
        row = list(self._of(program[select.source]))
        for step in flattened(select.steps):
            match step:
                case Lookup():
                    earlier = Steps().union(*(_read_by(value, row) for value in _inputs_of(step)))
                    if step.must_find and program[step.window].parks:
                        self.leading.update(earlier)
                    row += [earlier | {step}] * len(step.aggregates or program[step.window].columns)
                case Unnest():
                    row += [set()] * len(step.items.type.fields)
                case Running():
                    row += [{step}] * len(step.aggregates)
                case Allocate():
                    row += [set()] * len(step.shares)
        return [_read_by(value, row) for value in select.columns]


def _read_by(value: Expression, row: list[Steps]) -> Steps:
    return Steps().union(*(row[n] for n in columns_read(value) if n < len(row)))


def _inputs_of(lookup: Lookup) -> Iterator[Expression]:
    yield from (value for _, value in lookup.keys)
    yield from filter(None, (lookup.as_of and lookup.as_of.value, lookup.condition))
