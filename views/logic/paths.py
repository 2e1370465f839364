"""Lookup paths. A path is a join, with the earlier joins that its ON reads as its earlier steps.

A reference with a date or symbols looks the path up once more, with those in place of what the ON gives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from postline.views.faults import did_you_mean
from postline.views.logic import dates, texts
from postline.views.logic.dates import Dated, Value
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT
from postline.views.sql import operations
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import TIMES, convert, is_faulty
from postline.views.sql.lookups import bounds_in, finds_one_row, moment_in, plan_lookup
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rewrites import references_in, substituted
from postline.views.sql.rows import Rows
from postline.views.sql.scope import Member
from postline.views.sql.source import Abandoned, Name, Refusal, Span


@dataclass(frozen=True)
class _Relookup:
    """`conditions` read the window's columns by numbers of their own, from `offset` on."""

    path: int
    date: Expression | None
    symbols: tuple[tuple[str, Expression], ...]
    window: Element = field(compare=False)
    conditions: Sequence[Expression] = field(compare=False)
    offset: int = field(compare=False)
    as_of: Span | None = field(compare=False)

    @property
    def reads(self) -> Sequence[Expression]:
        own = range(self.offset, self.offset + len(self.window.columns))
        return [column for column in references_in(*self.conditions) if column.index not in own]

    def attach(self, rows: Rows) -> Sequence[int]:
        span = rows.numbering.spans[self]
        if rows.source.is_window or not self.window.is_window:
            raise Refusal(
                span, "A date or a symbol serves a stream's record, not a window's row or a group. JOIN again."
            )
        if is_faulty(*map(rows.read, self.reads)):
            raise Abandoned
        added = rows.widen(self.window.columns, outer=True)
        rows.place(self.offset, added)
        lookup = plan_lookup(self.window, list(map(rows.read, self.conditions)), added.start, self.as_of)
        if not finds_one_row(lookup, self.window):
            raise Refusal(span, f"This path could find several rows. Set the whole key of {self.window.title} in ON.")
        rows.steps.append(replace(lookup, outer=True))
        return added


class Paths:
    """For one reference, with its date and its symbols, if any."""

    def __init__(self, binder: Binder, span: Span, date: Value | None, symbols: Mapping[Name, Value]) -> None:
        self._binder, self._span, self._date = binder, span, date
        self._symbols = {name.folded: value for name, value in symbols.items()}
        self._names, self._known = list(symbols), set[str]()
        self._is_dated = False
        self._steps: dict[int, Member] = {}

    def follow(self, path: Member) -> Member:
        if self._date is None and not self._symbols:
            return path
        found = self._step(path)
        if self._date is not None and not self._is_dated:
            raise Refusal(self._span, f"The path {path.alias} takes no date. Make it an ASOF LEFT JOIN.")
        for name in self._names:
            if name.folded not in self._known:
                cure = did_you_mean(name.text, self._known) or " A symbol names a column that the ON sets with =."
                raise Refusal(name.span, f"The path {path.alias} has no symbol ${name}.{cure}")
        return found

    def _step(self, member: Member) -> Member:
        if member.offset not in self._steps:
            self._steps[member.offset] = self._again(member) if member.on else member
        return self._steps[member.offset]

    def _again(self, member: Member) -> Member:
        binder, window, sql = self._binder, member.element, str(self._span)
        if window is None or is_faulty(*member.on) or not isinstance(binder, QueryBinder):
            raise Abandoned
        offset = binder.numbering.allot(len(window.columns))
        moved: dict[Expression, Expression] = {}
        for column in references_in(*member.on):
            if owner := next((each for each in binder.scope.members if each.has(column)), None):
                now = replace(member, offset=offset) if owner is member else self._step(owner)
                moved |= {} if now is owner else {column: now.reference(column.index - owner.offset)}
        given = [substituted(term, moved) for term in member.on]
        conditions, equalities = list(given), set()
        for bound in bounds_in(member.on, member.offset):
            if bound.comparison is Function.EQUAL:
                equalities.add(bound.term)
                self._known.add(name := window.columns[bound.column].name.lower())
                if name in self._symbols:
                    column = replace(member, offset=offset).reference(bound.column)
                    value = _like(self._symbols[name], column, sql)
                    conditions[bound.term] = operations.compare(Function.EQUAL, value, column, sql)
        if self._date is not None and member.as_of:
            self._is_dated = True
            moment = substituted(moment_in(window, member.on, member.offset, member.as_of), moved)
            date = {moment: _as_moment(self._date, moment, sql)}
            conditions = [term if n in equalities else substituted(term, date) for n, term in enumerate(conditions)]
        for term in conditions:
            binder.spend(binder.bounded(term, self._span), self._span)
        if conditions == given and all(map(member.has, references_in(*moved))):
            return member
        symbols = tuple((name, dates.plain(value, sql)) for name, value in sorted(self._symbols.items()))
        day = None if self._date is None else dates.plain(self._date, sql)
        lookup = _Relookup(member.offset, day, symbols, window, conditions, offset, member.as_of)
        results = binder.defer(lookup, [replace(column, nullable=True) for column in window.columns], self._span)
        return replace(member, offset=columns_read(results[0])[0], outer=True)


def witness(path: Member, declared: Member, read: ColumnRef | None, span: Span) -> ColumnRef | None:
    """A column that is NULL just when the path finds no row. None if it always finds one."""
    if path.element is None or is_faulty(*declared.on):
        raise Abandoned
    if not path.outer:
        return None
    columns = path.element.columns
    if read and not columns[read.index - path.offset].nullable:
        return read
    equated = [
        column.index - declared.offset
        for term in declared.on
        if isinstance(term, Call) and term.function is Function.EQUAL
        for column in term.arguments
        if isinstance(column, ColumnRef) and declared.has(column)
    ]
    for index in (*(n for n, column in enumerate(columns) if not column.nullable), *equated):
        return path.reference(index)
    raise Refusal(span, f"No column tells whether {path.alias} found a row. Set one equal to something in its ON.")


def _like(value: Value, other: Expression, sql: str) -> Expression:
    """A date as the other holds dates, and anything else as it is."""
    if other.type in TIMES:
        day = dates.dated(value)
        return day.day if day and day.day.type == other.type else convert(dates.as_day(value, sql), other.type)
    if day := dates.dated(value):
        return texts.spelt(day, sql) if other.type == TEXT else day.digits(sql)
    return dates.plain(value, sql)


def _as_moment(date: Value, moment: Expression, sql: str) -> Expression:
    """It is computed even where no branch reads it, so a field that holds no date finds no row, and rejects nothing."""
    is_instant = not isinstance(date, Dated) and date.type in TIMES
    return operations.tried(_like(date if is_instant else Dated(dates.as_day(date, sql)), moment, sql), sql)
