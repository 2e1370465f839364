"""What a revision calls for, worked out from the programs alone."""

from dataclasses import dataclass

from postline.daemon.errors import UserError
from postline.daemon.history.timeline import Changes, Timeline, input_faults
from postline.views.plan.lineage import influenced
from postline.views.plan.program import Access, Element, Program


@dataclass(frozen=True)
class Scope:
    added: list[str]
    changed: list[str]  # If there are any, the user must say what becomes of their history.
    removed: list[str]
    past: set[str]  # The elements whose past may differ. If there are none, nothing is replayed.
    streams: list[str]  # Those of them that are published.

    @staticmethod
    def of(old: Program, timeline: Timeline) -> "Scope":
        """For the timeline's last revision. Raises UserError if the log cannot be the new program's."""
        revision, new = timeline.revisions[-1], timeline.program
        if not revision.texts:
            return Scope._of(new, [], [], [], [element.name for element in new.inputs if element.restates])
        if faults := [*input_faults(old, new)]:
            raise UserError("\n".join(faults))
        changes = Changes.between(*timeline.versions[-2:])
        added, changed = (
            _names(new, {name for unit in units for name in changes.elements[unit]})
            for units in (changes.added, changes.changed)
        )
        changed += [each.name for each in old.inputs if _ageing(each) != _ageing(new[each.name])]
        removed = _names(old, {name for unit in changes.removed for name in changes.elements[unit]})
        return Scope._of(new, added, changed, removed, added + changed * (revision.kind == "rebuild"))

    @staticmethod
    def _of(program: Program, added: list[str], changed: list[str], removed: list[str], causes: list[str]) -> "Scope":
        past = influenced(program, causes)
        published = (each for each in program.elements if each.access is Access.OUTPUT and not each.is_window)
        return Scope(added, changed, removed, past, [each.name for each in published if each.name in past])


def _names(program: Program, folded: set[str]) -> list[str]:
    return [element.name for element in program.elements if element.name.lower() in folded]


def _ageing(element: Element) -> object:
    """Of an input's options, those that bear on what it has done."""
    retention = element.retention
    columns = (element.event_time, retention.deadline if retention else None)
    names = [None if column is None else element.columns[column].name.lower() for column in columns]
    return names, retention and (retention.age_us, retention.rows)
