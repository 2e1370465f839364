"""The element that a path names, or a refusal that says what it could have named."""

from collections.abc import Sequence

from postline.daemon.http.replies import Refusal
from postline.views.faults import did_you_mean
from postline.views.locals import can_show, why_hidden
from postline.views.plan.program import Access, Element, Program


def input_named(program: Program, name: str) -> Element:
    if (element := program.find(name)) is None:
        raise Refusal(404, f"There is no input {name}.{_hint(name, [each.name for each in program.inputs], 'inputs')}")
    if element.access is not Access.INPUT:
        raise Refusal(400, f"{element.name} is not an INPUT, so nothing can be posted to it.")
    return element


def window_named(program: Program, name: str, *, shows_local: bool = False) -> Element:
    names = [each.name for each in program.elements if each.is_window and each.access is not Access.LOCAL]
    if (element := program.find(name)) is None:
        raise Refusal(404, f"There is no window or view {name}.{_hint(name, names, 'windows')}")
    if element.access is Access.LOCAL:
        if not (shows_local and can_show(element)):
            raise Refusal(400, why_hidden(element))
    elif not element.is_window:
        raise Refusal(400, f"{element.name} is a stream, so it keeps no rows. Query it, or subscribe to it.")
    return element


def published_named(program: Program, name: str) -> Element:
    if (element := program.find(name)) is None:
        names = [each.name for each in program.elements if each.access is not Access.LOCAL]
        raise Refusal(404, f"There is no window or stream {name}.{_hint(name, names, 'names')}")
    if element.access is Access.LOCAL:
        raise Refusal(400, f"{element.name} is LOCAL, so its changes are not published.")
    if element.access is Access.INPUT and not element.is_window:
        raise Refusal(400, f"{element.name} is an input stream. Subscribe to a view of it.")
    return element


def _hint(name: str, names: Sequence[str], kind: str) -> str:
    return did_you_mean(name, names) or (f" The {kind} are {', '.join(names)}." if names else "")
