"""The options in an element's WITH."""

from collections.abc import Callable
from dataclasses import replace

from postline.views.faults import did_you_mean
from postline.views.plan.program import Access, Element, Retention
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.closing import closing_time
from postline.views.sql.conversions import TIMES, UNKNOWN
from postline.views.sql.cursor import Cursor, one_of
from postline.views.sql.hops import fixed_length
from postline.views.sql.parser import parse_expression
from postline.views.sql.source import Abandoned, Refusal
from postline.views.sql.statements import Option
from postline.views.sql.tops import constant_count

RETENTIONS = ("retention", "retention_rows", "expires_at")


def apply_options(element: Element, options: list[Option], catalog: Catalog) -> Element:
    seen: dict[str, Option] = {}
    for option in options:
        name = option.name
        with catalog.faults.recovering():
            if name.folded in seen:
                raise Refusal(name.span, f"The option {name} is given twice. Keep one.")
            seen[name.folded] = option
            if name.folded not in _OPTIONS:
                hint = did_you_mean(name.text, _OPTIONS)
                if hint == did_you_mean(name.text, ["back_dated"]) != "":
                    catalog.back_dated.add(element.name)  # So that its ASOF JOINs are not faulted as well.
                listing = f" Use {one_of(tuple(_OPTIONS))}."
                raise Refusal(name.span, f"There is no option {name}.{hint or listing}")
            element = _OPTIONS[name.folded](element, option, catalog)
    with catalog.faults.recovering():
        _check_id_retention(element, seen)
    with catalog.faults.recovering():
        return _with_closing(element, seen, catalog)
    return element


def _retention(element: Element, option: Option, catalog: Catalog) -> Element:
    if not element.key:  # A keyed input stream forgets ids.
        _require_rows(element, option)
    age_us = fixed_length(parse_expression(option.value))
    return replace(element, retention=replace(element.retention or Retention(), age_us=age_us))


def _retention_rows(element: Element, option: Option, catalog: Catalog) -> Element:
    _require_rows(element, option)
    return replace(element, retention=replace(element.retention or Retention(), rows=_count(option)))


def _expires_at(element: Element, option: Option, catalog: Catalog) -> Element:
    _require_rows(element, option)
    return replace(element, retention=replace(element.retention or Retention(), deadline=_time(element, option)))


def _require_rows(element: Element, option: Option) -> None:
    if not element.is_window:
        raise Refusal(
            option.name.span, f"{element.name} is a stream, and keeps no rows. Put {option.name} on a view of it."
        )
    if element.grouping and not element.key:
        raise Refusal(
            option.name.span,
            f"Without GROUP BY, {element.name} always has its one row. Put {option.name} on a view of the rows, "
            "and read that here.",
        )


def _check_id_retention(element: Element, options: dict[str, Option]) -> None:
    if not element.retention or element.is_window or (element.event_time is None and "event_time" in options):
        return
    if element.event_time is None or element.columns[element.event_time].nullable:
        raise Refusal(
            options["retention"].name.span,
            "To forget ids safely, a stream must know which events are too late. "
            "Give it event_time = a column that is NOT NULL.",
        )


def _with_closing(element: Element, options: dict[str, Option], catalog: Catalog) -> Element:
    emit, lateness = options.get("emit"), options.get("lateness")
    if lateness and not emit:
        raise Refusal(lateness.name.span, "lateness delays the closing of a bucket. Add emit = 'final'.")
    if not emit:
        return element
    _choice(emit, "final")
    if any(column.type == UNKNOWN for column in element.columns):
        raise Abandoned
    closes_at = closing_time(element, fixed_length(parse_expression(lateness.value), 0) if lateness else 0, catalog)
    if closes_at is None:
        raise Refusal(
            emit.name.span,
            "emit = 'final' needs a view that ends with one plain GROUP BY, and a bucket of time among its keys: "
            "time_bucket, date_trunc, a CAST to DATE, or a hop's window_start or window_end.",
        )
    return replace(element, closes_at=closes_at)


def _max_depth(element: Element, option: Option, catalog: Catalog) -> Element:
    if element.sources:
        raise Refusal(option.name.span, "max_depth belongs on the stream or window that INSERT INTO writes to.")
    catalog.depths[element.name] = 1  # So that its loop is not faulted as well.
    catalog.depths[element.name] = _count(option)
    return element


def _count(option: Option) -> int:
    if not (count := constant_count(parse_expression(option.value))):
        raise Refusal(option.value, f"{option.name} takes a whole number from 1 to 999999999.")
    return count


def _event_time(element: Element, option: Option, catalog: Catalog) -> Element:
    return replace(element, event_time=_time(element, option))


def _time(element: Element, option: Option) -> int:
    indexes = _columns(element, option)
    if len(indexes) > 1 or element.columns[indexes[0]].type not in (*TIMES, UNKNOWN):
        raise Refusal(option.value, f"{option.name} takes one column, a TIMESTAMP or a DATE.")
    return indexes[0]


def _common_key(element: Element, option: Option, catalog: Catalog) -> Element:
    return replace(element, common_key=_columns(element, option))


def _back_dated(element: Element, option: Option, catalog: Catalog) -> Element:
    _require_window(element, option)
    catalog.back_dated.add(element.name)
    if _choice(option, "keep", "restate") == "keep":
        return element
    if element.access is not Access.INPUT:
        raise Refusal(option.value, "Only an INPUT window can restate. Use 'keep', or ASOF JOIN the input itself.")
    catalog.restating[element.name] = option.value
    return replace(element, restates=True)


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
    "retention": _retention,
    "retention_rows": _retention_rows,
    "expires_at": _expires_at,
    "max_depth": _max_depth,
    **dict.fromkeys(("emit", "lateness"), lambda element, *_: element),  # They are read together, last.
}
