"""Reads LOCAL elements, to debug a program, without changing what its engine keeps or decides.

A stream's records are handed out like an output's. A window that keeps rows is simply read. One that only passes
changes on is worked out afresh from the kept windows above it, in an engine of its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from postline.views.engine import Engine
from postline.views.excerpts import CannotLoad, as_copy, load_copies
from postline.views.plan.derived import with_indexes
from postline.views.plan.lineage import stored_windows
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Kind


class CannotShow(Exception):
    """The message says why."""


def can_show(element: Element) -> bool:
    """Whether it is a LOCAL element that the user wrote, and has no list, which no output can hold."""
    has_list = any(column.type.kind is Kind.LIST for column in element.columns)
    return element.access is Access.LOCAL and element.part_of is None and not has_list


def why_hidden(element: Element) -> str:
    """For an element that is LOCAL."""
    if can_show(element):
        return f"{element.name} is LOCAL, so it can be read only with --show-local."
    if element.part_of:
        return f"{element.name} is a part of {element.part_of} that the compiler made, so it cannot be read."
    return f"{element.name} is LOCAL and holds a list, so it cannot be read. Read a view that unnests it."


def with_local_streams(program: Program) -> Program:
    """Each LOCAL stream that can be shown is OUTPUT."""
    shown = (replace(e, access=Access.OUTPUT) if can_show(e) and not e.is_window else e for e in program.elements)
    return replace(program, elements=tuple(shown))


def window_reader(engine: Engine, name: str) -> Callable[[], pa.Table]:
    """Take what is needed of the engine now. The result gives the window's rows, on any thread, or CannotShow."""
    if engine.program[name].access is not Access.LOCAL:
        rows = engine.rows(name)
        return lambda: rows
    program = with_indexes(engine.program)
    stored, needed = {element.name for element in stored_windows(program)}, {name}
    for element in reversed(program.elements):
        if element.name in needed and element.name not in stored:
            if not element.is_window:
                raise CannotShow(f"{name} keeps none of the rows that {element.title} gave it. Leave LOCAL out.")
            needed.update(element.sources)
    kept = {each: engine.rows(each) for each in needed & stored}
    if name in kept:
        return lambda: kept[name]
    return partial(_worked_out, [element for element in program.elements if element.name in needed], kept)


def _worked_out(windows: list[Element], kept: Mapping[str, pa.Table]) -> pa.Table:
    """The last of the windows."""
    elements: list[Element] = []
    for window in windows:
        if window.name in kept:
            elements += as_copy(window)
        else:
            elements.append(replace(window, access=Access.OUTPUT) if window is windows[-1] else window)
    engine = Engine(Program(tuple(elements), (), (), (), ""), outputs=())
    try:
        load_copies(engine, {window.name: kept[window.name] for window in reversed(windows) if window.name in kept})
    except CannotLoad as error:
        cause = f"its rows cannot be worked out again: {error}"
        raise CannotShow(f"{windows[-1].name} keeps no rows, and {cause}. Leave LOCAL out.") from None
    return engine.rows(windows[-1].name)
