"""A program whose LOCAL elements can be read, to debug it."""

from dataclasses import replace

from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Kind


def can_show(element: Element) -> bool:
    """Whether it is a LOCAL element that the user wrote, and has no list, which no output can hold."""
    has_list = any(column.type.kind is Kind.LIST for column in element.columns)
    return element.access is Access.LOCAL and element.part_of is None and not has_list


def with_locals_shown(program: Program) -> Program:
    """Each that can be is OUTPUT. Verdicts stay the same, but a window that only passed rows on now keeps them."""
    elements = (replace(each, access=Access.OUTPUT) if can_show(each) else each for each in program.elements)
    return replace(program, elements=tuple(elements))


def why_hidden(element: Element) -> str:
    """For an element that is LOCAL."""
    if can_show(element):
        return f"{element.name} is LOCAL, so it can be read only with --show-local."
    if element.part_of:
        return f"{element.name} is a part of {element.part_of} that the compiler made, so it cannot be read."
    return f"{element.name} is LOCAL and holds a list, so it cannot be read. Read a view that unnests it."
