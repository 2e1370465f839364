"""Record numbers: the hidden key by which a ranking or a sliding window tells a stream's records apart.

A shard counts only its own records. So its numbers are other than one process's, but are in the same order. That will
do for as long as they stay on the shard.
"""

from collections.abc import Collection

from postline.views.plan.expressions import columns_read
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Allocate, Lookup, Running, Select, Unnest, flattened


class Numbering:
    def __init__(self, program: Program, unshared: Collection[str]) -> None:
        self._columns = {each.name: [False] * len(each.columns) for each in program.elements}
        for view in (each for each in program.elements if each.sources and each.name in unshared):
            if view.grouping:
                row = self.selected(view)
                group = [any(row[n] for n in columns_read(key)) for key in view.grouping.keys]
                group += [
                    bool(a.argument and any(row[n] for n in columns_read(a.argument))) for a in view.grouping.aggregates
                ]
                row = [any(group[n] for n in columns_read(value)) for value in view.grouping.columns]
            else:
                row = self.selected(view) if view.selects else [n for name in view.sources for n in self[name]]
            self._columns[view.name][: len(row)] = row

    def __getitem__(self, name: str) -> list[bool]:
        """For each of an element's columns, whether it can hold one."""
        return self._columns[name]

    def selected(self, view: Element) -> list[bool]:
        return [any(column) for column in zip(*map(self._follow, view.selects), strict=True)]

    def _follow(self, select: Select) -> list[bool]:
        row = [*self[select.source]]
        for step in flattened(select.steps):
            match step:
                case Lookup():
                    row += [False] * len(step.aggregates) or self[step.window]
                case Unnest():
                    row += [False] * len(step.items.type.fields)
                case Running():
                    row += [step.numbers] * len(step.aggregates)
                case Allocate():
                    row += [False] * len(step.shares)
        return [any(row[n] for n in columns_read(value)) for value in select.columns]
