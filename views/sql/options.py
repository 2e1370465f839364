"""The options in an element's WITH."""

from collections.abc import Callable
from dataclasses import replace

from postline.views.faults import did_you_mean
from postline.views.plan.program import Access, Element
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.conversions import TIMES, UNKNOWN
from postline.views.sql.cursor import Cursor, one_of
from postline.views.sql.source import Refusal
from postline.views.sql.statements import Option

_FOR_EVER = "Rows and ids are kept until they are deleted; leave it out."
_AT_ONCE = "A view shows each change as soon as it commits; leave it out."
_UNSUPPORTED = {
    **dict.fromkeys(("retention", "retention_rows", "expires_at"), _FOR_EVER),
    **dict.fromkeys(("emit", "lateness"), _AT_ONCE),
    "max_depth": "A stream cannot feed itself; INSERT INTO a second stream.",
}


def apply_options(element: Element, options: list[Option], catalog: Catalog) -> Element:
    # Reference data can be waited for. A total of events that are not there yet may never come.
    origins = catalog.origins_of(element) if element.selects else ()
    element = replace(element, parks=all(catalog[origin].is_window for origin in origins))
    seen = set()
    for option in options:
        name = option.name
        with catalog.faults.recovering():
            if name.folded in seen:
                raise Refusal(name.span, f"The option {name} is given twice. Keep one.")
            seen.add(name.folded)
            if name.folded in _UNSUPPORTED:
                raise Refusal(name.span, f"The option {name} is not supported. {_UNSUPPORTED[name.folded]}")
            if name.folded not in _OPTIONS:
                hint = did_you_mean(name.text, _OPTIONS)
                if hint == did_you_mean(name.text, ["back_dated"]) != "":
                    catalog.back_dated.add(element.name)  # So that its ASOF JOINs are not faulted as well.
                listing = f" Use {one_of(tuple(_OPTIONS))}."
                raise Refusal(name.span, f"There is no option {name}.{hint or listing}")
            element = _OPTIONS[name.folded](element, option, catalog)
    return element


def _event_time(element: Element, option: Option, catalog: Catalog) -> Element:
    indexes = _columns(element, option)
    if len(indexes) > 1 or element.columns[indexes[0]].type not in (*TIMES, UNKNOWN):
        raise Refusal(option.value, "event_time takes one column, a TIMESTAMP or a DATE.")
    return replace(element, event_time=indexes[0])


def _common_key(element: Element, option: Option, catalog: Catalog) -> Element:
    return replace(element, common_key=_columns(element, option))


def _back_dated(element: Element, option: Option, catalog: Catalog) -> Element:
    _require_window(element, option)
    catalog.back_dated.add(element.name)
    if option.value.text.lower() == "'restate'":
        raise Refusal(option.value, "back_dated = 'restate' is not supported. Use 'keep', and post a correction.")
    _choice(option, "keep")
    return element


def _missing(element: Element, option: Option, catalog: Catalog) -> Element:
    _require_window(element, option)
    return replace(element, parks=_choice(option, "park", "reject") == "park")


def _timestamp_unit(element: Element, option: Option, catalog: Catalog) -> Element:
    if element.access is not Access.INPUT:
        raise Refusal(option.name.span, f"timestamp_unit is for an input, and {element.name} is not one. Leave it out.")
    return replace(element, timestamp_unit=_choice(option, "s", "ms", "us", "ns"))


def _require_window(element: Element, option: Option) -> None:
    if not element.is_window:
        raise Refusal(
            option.name.span, f"{option.name} belongs on the window that is looked up, and {element.name} is a stream."
        )


def _columns(element: Element, option: Option) -> tuple[int, ...]:
    cursor = Cursor(option.value)
    what = "a column's name, without single quotes"
    names = cursor.list_of(lambda: cursor.name(what)) if cursor.word == "(" else [cursor.name(what)]
    if cursor.word:
        raise cursor.expected("',' or ')'")
    indexes = tuple(column_index(element, name) for name in names)
    if len(set(indexes)) < len(indexes):
        raise Refusal(option.value, f"{option.name} names a column twice. Keep one.")
    return indexes


def _choice(option: Option, *choices: str) -> str:
    quoted = tuple(f"'{choice}'" for choice in choices)
    if (given := option.value.text.lower()) not in quoted:
        raise Refusal(option.value, f"{option.name} takes {one_of(quoted)}.{did_you_mean(given, quoted)}")
    return given.strip("'")


_OPTIONS: dict[str, Callable[[Element, Option, Catalog], Element]] = {
    "event_time": _event_time,
    "common_key": _common_key,
    "back_dated": _back_dated,
    "missing": _missing,
    "timestamp_unit": _timestamp_unit,
}
