"""What a program keeps without bound.

Growth starts where records of streams, or from outside, are kept. A window that is made of windows only follows them,
so it is listed under those that it follows. A retention by age counts as a bound, since the rate of events is one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from postline.views.explain.listing import steps_of
from postline.views.explain.refusals import parking_inputs
from postline.views.plan.derived import with_indexes
from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.lineage import is_append_only, selects_into, stored_windows
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import Running
from postline.views.plan.types import BOOLEAN

_RETAIN = "retention, retention_rows or expires_at"
_SLIDE = "Read a view that has a retention"


@dataclass(frozen=True)
class Growth:
    element: str
    keeps: str
    bound: str
    followers: list[str]


def growth(program: Program) -> list[Growth]:
    program = with_indexes(program)
    holders = {element.name for element in stored_windows(program)} | {e.name for e in program.elements if e.join}
    parking, found = parking_inputs(program), []
    for element in program.elements:
        if rows := _rows(program, element):
            titles = (each.title for each in _followers(program, element) if each.name in holders)
            found.append(Growth(element.title, *rows, [t for t in dict.fromkeys(titles) if t != element.title]))
        found += [Growth(element.title, *each, []) for each in dict.fromkeys(_besides_rows(program, element))]
        if element.name in parking:
            cure = "Send what they wait for, or give that window WITH (missing = 'reject')."
            found.append(Growth(element.title, "each event that is parked", cure, []))
    return found


def _is_retained(window: Element) -> bool:
    retention = window.retention
    if retention is None:
        return False
    has_deadline = retention.deadline is not None and not window.columns[retention.deadline].nullable
    return bool(retention.age_us or retention.rows or has_deadline)


def _are_few(values: Iterable[Expression]) -> bool:
    return all(isinstance(value, Literal) or value.type == BOOLEAN for value in values)


def _rows(program: Program, window: Element) -> tuple[str, str] | None:
    if not window.is_window or not is_append_only(program, window) or _is_retained(window):
        return None
    if window.retention:
        return "each row whose deadline is NULL", "Give every row a deadline, or add a retention."
    if window.top:
        return None if _are_few(window.top.partition) else ("the top rows of each partition", f"{_SLIDE}.")
    if all(column.type == BOOLEAN for column in window.key_columns):
        return None
    names = ", ".join(column.name for column in window.key_columns)
    key = "key of an inner query" if window.part_of else f"({names})"  # Its columns have no names that users know.
    if window.grouping:
        return f"a row for each {key}", f"If old totals may be forgotten, give it {_RETAIN}."
    if window.sources:
        return "a row for each record", f"Give it {_RETAIN}."
    return f"a row for each {key}", f"Delete rows, or give it {_RETAIN}."


def _besides_rows(program: Program, element: Element) -> Iterator[tuple[str, str]]:
    if element.key and not element.is_window and not element.retention:
        yield "each id", "Give it WITH (event_time = ..., retention = INTERVAL '...')."
    is_distinct = element.grouping and any(aggregate.distinct for aggregate in element.grouping.aggregates)
    if is_distinct and is_append_only(program, element):
        yield "each distinct value of a group, as long as the group lasts", f"{_SLIDE}."
    for select in selects_into(program, element):
        for step, row, _ in steps_of(program, select):
            if isinstance(step, Running) and not _are_few(step.partition):
                cure = "OVER never forgets. Look up a view with GROUP BY and a retention."
                yield f"running totals for each ({row.spell_all(step.partition)})", cure
            if isinstance(step, Running) and any(aggregate.distinct for aggregate in step.aggregates):
                yield "each distinct value of a running total", "Look up a view with GROUP BY and a retention."


def _followers(program: Program, start: Element) -> Iterator[Element]:
    growing = {start.name}
    for element in program.elements:
        if element.is_window and not growing.isdisjoint(element.sources) and not _is_retained(element):
            aggregates = element.grouping.aggregates if element.grouping else ()
            keeps_values = any(aggregate.distinct or aggregate.order for aggregate in aggregates)
            if element.key:
                growing.add(element.name)
            if element.key or keeps_values:
                yield element
