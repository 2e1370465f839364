"""Engines for a part of a program, over copies of the windows that the part reads."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from postline.views.engine import Engine
from postline.views.events import Events, Op, record_schema
from postline.views.plan.derived import references, with_indexes
from postline.views.plan.lineage import opened_windows, selects_into, upstream_windows
from postline.views.plan.origins import Origins
from postline.views.plan.procedures import Body, Procedure
from postline.views.plan.program import Access, Check, Element, Program
from postline.views.plan.selects import AggregateFunction, Lookup, Running, Select


class Excerpt(NamedTuple):
    program: Program  # It takes the inputs' records to some checks.
    windows: list[str]  # It needs copies of these.
    deciding: list[str]  # Those of them that the checks' conditions are made of.


class CannotLoad(Exception):
    """The message is the reason for which a row was rejected."""


def as_copy(window: Element) -> tuple[Element, Element]:
    """A stream, and a window that takes its rows. An input window would refuse a NULL key."""
    feed = Element(f"{window.name} as kept", Access.INPUT, False, window.columns)
    select = Select(feed.name, (), references(feed))
    return feed, Element(window.name, Access.LOCAL, True, window.columns, window.key, (select,), parks=False)


def load_copies(engine: Engine, windows: Mapping[str, pa.Table]) -> None:
    for name, rows in windows.items():
        feed, _ = as_copy(engine.program[name])
        for batch in rows.to_batches():
            ops = pa.repeat(pa.scalar(Op.UPSERT, pa.uint8()), len(batch))
            posting = engine.post(Events({feed.name: pa.record_batch([*batch.columns, ops], record_schema(feed))}))
            if posting.answers.num_rows:
                raise CannotLoad(posting.answers["reason"][0].as_py())


def gates(program: Program, streams: Collection[str]) -> Excerpt | None:
    """The checks on these streams that say what may be posted today, such as that a period is open, if there are any.

    A check that looks up a sum or a count is a limit, and is left out.
    """
    program = with_indexes(program)
    origins = Origins(program)
    checks = tuple(
        check
        for check in program.checks
        if check.element in streams and not check.grouping and not _is_limit(program, origins, check)
    )
    if not checks:
        return None
    needed, windows = _feeding(program, (check.element for check in checks))
    elements: list[Element] = []
    for element in program.elements:
        if element.name in windows:
            elements += as_copy(element)
        elif element.name in needed:
            access = Access.INPUT if element.access is Access.INPUT else Access.LOCAL
            elements.append(replace(element, access=access, key=(), retention=None, changes_of=None))
    rules = tuple(rule for rule in program.rules if rule.target in needed)
    procedures = tuple(each for each in _compiled(program) if not needed.isdisjoint(each.targets))
    steps = (step for check in checks for step in origins.of_value(program[check.element], check.condition))
    deciding = {step.window for step in steps if isinstance(step, Lookup)}
    return Excerpt(Program(tuple(elements), rules, checks, (), "", procedures), sorted(windows), sorted(deciding))


def _compiled(program: Program) -> list[Procedure]:
    """The Python rules that can be run again."""
    return [each for each in program.procedures if isinstance(each.code, Body)]


def _is_limit(program: Program, origins: Origins, check: Check) -> bool:
    steps = origins.of_value(program[check.element], check.condition)
    windows = upstream_windows(program, (step.window for step in steps if not isinstance(step, Running)))
    groupings = filter(None, (program[name].grouping for name in windows))
    functions = {aggregate.function for grouping in groupings for aggregate in grouping.aggregates}
    is_running = any(isinstance(step, Running) for step in steps)
    return is_running or not functions.isdisjoint((AggregateFunction.SUM, AggregateFunction.COUNT))


def _feeding(program: Program, streams: Iterable[str]) -> tuple[set[str], set[str]]:
    """These streams and those that they are made of, and the windows that any of them looks up."""
    needed, windows, pending = set[str](), set[str](), [*streams]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            for select in selects_into(program, program[name]):
                pending.append(select.source)
                windows.update(lookup.window for lookup in select.lookups)
            for procedure in (each for each in _compiled(program) if name in each.targets):
                windows |= (opened := opened_windows(program, [procedure]))
                pending += {procedure.source, *(each.element for each in procedure.parameters)} - opened
    return needed, windows
