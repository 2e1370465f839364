"""What a compiled rule can do with the windows and streams that it names. Exits are held to the same conditions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.procedures import Delete, Find, Put, Read, Seek, Update
from postline.views.plan.program import Access, Element
from postline.views.plan.types import BIGINT, DOUBLE, Column
from postline.views.rules.builtins import Build, Use
from postline.views.rules.flow import Flow
from postline.views.rules.values import (
    CLASSES,
    EXACT,
    NONE,
    Class,
    Named,
    Scalar,
    Value,
    column_named,
    of_column,
    scalar,
)
from postline.views.sql.conversions import convert, store
from postline.views.sql.literals import Mistyped

T = TypeVar("T")


def why_read_only(element: Element) -> str | None:
    if element.sources:
        return f"{element.name} is a view, whose rows are computed. A rule can only read it."
    if element.access is Access.INPUT:
        return f"{element.name} is an INPUT, which a rule cannot write. Declare it OUTPUT or LOCAL."
    return None


def require_writable(element: Element) -> None:
    if why := why_read_only(element):
        raise Mistyped(why)


def updatable_column(element: Element, name: str) -> int:
    require_writable(element)
    if (index := column_named(element.columns, element.name, name)) in element.key:
        raise Mistyped(f"{name} is part of the key of {element.name}. Delete the row, and insert another.")
    return index


def by_column(element: Element, common: Mapping[int, T], given: Iterable[tuple[str, T]]) -> dict[int, T]:
    """Only a post may name a column of the common key."""
    values: dict[int, T] = {}
    for name, value in given:
        if (index := column_named(element.columns, element.name, name)) in values:
            raise Mistyped(f"{name} is given twice. Keep one.")
        if index in common and element.is_window:
            raise Mistyped(f"{name} is part of the common key, so it comes from the record. Leave it out.")
        values[index] = value
    return {**common, **values}


def whole_key(window: Element, common: Mapping[int, T], given: Sequence[T], by_name: Mapping[str, T]) -> list[T]:
    names = own_key(window, common)
    if len(given) + len(by_name) == len(names) and not any(column.hidden for column in window.key_columns):
        values = by_column(window, common, [*zip(names, given, strict=False), *by_name.items()])
        if values.keys() == {*window.key}:
            return [values[index] for index in window.key]
    raise Mistyped(f"Give the key of {window.name}, less any common key: get({', '.join(names)}).")


def own_key(window: Element, common: Collection[int]) -> list[str]:
    return [window.columns[index].name for index in window.key if index not in common]


def _suiting(value: Value, column: Column) -> Scalar:
    cls = CLASSES[column.type.kind]
    try:
        return scalar(value, *(EXACT if cls in EXACT else (cls, Class.INT) if column.type == DOUBLE else (cls,)))
    except Mistyped as error:
        raise Mistyped(f"{column.name} is {column.type}. {error}") from None


def _stored(use: Use, value: Value, column: Column) -> Expression:
    given = _suiting(value, column).expression
    if given.type.fields != column.type.fields and value != NONE:
        raise Mistyped(f"{column.name} is {column.type}, not {given.type}.")
    try:
        return store(given, column.type, f"{column.name} in {use.sql}")
    except Mistyped:
        if given.type.scale <= column.type.scale:
            raise
        places = f"{column.name} has {column.type.scale} places, and this value can have {given.type.scale}"
        raise Mistyped(f"{places}. Say how to round it: round(x, {column.type.scale}), or x.quantize(...).") from None


def seek(flow: Flow, window: Named, after: Scalar = NONE, *, backwards: bool = False) -> Scalar:
    if not window.element.is_window:
        raise Mistyped(f"{window.element.name} is a stream, which keeps no rows. Name a view of it.")
    slot = flow.slot(BIGINT, nullable=True)
    flow.statements.append(Seek(window.element.name, slot.index, convert(after.expression, BIGINT), backwards))
    return Scalar(slot, Class.ROW, window)


def read(use: Use, row: Scalar, window: Element, name: str) -> Scalar:
    index = column_named(window.columns, window.name, name)
    number, slot = use.of(row), use.flow.slot(window.columns[index].type, window.columns[index].nullable)
    use.flow.statements.append(Read(window.name, slot.index, number, index))
    return of_column(slot)


def update(use: Use, row: Scalar, window: Element, name: str, value: Value) -> None:
    index = updatable_column(window, name)
    statement = Update(window.name, use.of(row), index, _stored(use, value, window.columns[index]))
    use.flow.statements.append(statement)


def _find(flow: Flow, window: Named, key: Sequence[Expression], *, nullable: bool) -> Scalar:
    slot = flow.slot(BIGINT, nullable)
    flow.statements.append(Find(window.element.name, slot.index, key))
    return Scalar(slot, Class.ROW, window)


def _get(use: Use, window: Named, /, *given: Value, **by_name: Value) -> Scalar:
    element, key = window.element, []
    for value, column in zip(whole_key(element, window.common, given, by_name), element.key_columns, strict=True):
        part = _suiting(value, column).expression
        key.append(part if column.type.is_exact and value != NONE else convert(part, column.type))
    return _find(use.flow, window, key, nullable=True)


def _put(use: Use, target: Named, given: Mapping[str, Value], *, must_be_new: bool = False) -> list[Expression]:
    require_writable(element := target.element)
    values = by_column(element, target.common, given.items())
    if absent := [each.name for n, each in enumerate(element.columns) if not each.nullable and n not in values]:
        raise Mistyped(f"This leaves out {', '.join(absent)}, declared NOT NULL. Give a value.")
    row = [
        _stored(use, values[index], column) if index in values else Literal(None, column.type)
        for index, column in enumerate(element.columns)
    ]
    use.flow.statements.append(Put(element.name, row, must_be_new))
    return row


def _write(must_be_new: bool) -> Build:
    def write(use: Use, window: Named, /, **columns: Value) -> Scalar:
        row = _put(use, window, columns, must_be_new=must_be_new)
        return _find(use.flow, window, [row[index] for index in window.element.key], nullable=False)

    return write


def _post(use: Use, stream: Named, /, **columns: Value) -> Scalar:
    _put(use, stream, columns)
    return NONE


def _delete(use: Use, window: Named, row: Value, /) -> Scalar:
    require_writable(window.element)
    if scalar(row, Class.ROW).window not in (window, None):
        raise Mistyped(f"This is not a row of {window.element.name}.")
    number = use.of(row)
    use.flow.statements.append(Delete(window.element.name, number))
    return NONE


STREAM_METHODS: dict[str, Build] = {"post": _post}
WINDOW_METHODS: dict[str, Build] = {
    "delete": _delete,
    "first": lambda use, window, /: seek(use.flow, window),
    "get": _get,
    "insert": _write(must_be_new=True),
    "last": lambda use, window, /: seek(use.flow, window, backwards=True),
    "upsert": _write(must_be_new=False),
}
