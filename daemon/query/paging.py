"""A window's rows, filtered, sorted and cut into pages. Ties go by the key, so no row is on two pages or on none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Annotated, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.formats import encode
from postline.adapters.formats.convert import from_text
from postline.adapters.ordering import sort_keys
from postline.daemon.query.comparisons import satisfies
from postline.daemon.query.limits import QueryError
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element
from postline.views.plan.types import DIGITS_MAX, Column, Kind

PAGE_ROWS_MAX = 1000
TERMS_MAX = 64
_HEAD_ROWS = 1000  # So many can be picked out in a fraction of the time that it takes to sort all.


class Term(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    column: str
    test: Literal["=", "<>", "<", "<=", ">", ">=", "contains", "null", "not null"]
    value: str | None = None


class Order(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    column: str
    descending: bool = False


class Asked(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    where: Annotated[tuple[Term, ...], msgspec.Meta(max_length=TERMS_MAX)] = ()
    sort: Annotated[tuple[Order, ...], msgspec.Meta(max_length=TERMS_MAX)] = ()
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=PAGE_ROWS_MAX)] = 100
    sums: bool = False
    commit: int | None = None  # That of an earlier page, whose copy will do if it is still kept.


@dataclass(frozen=True)
class Choice:
    """A filter and an order, in a window's own columns and types."""

    window: Element
    tests: Sequence[tuple[str, str, pa.Array]]
    order: Sequence[tuple[str, bool]]


def choice_of(window: Element, asked: Asked) -> Choice:
    order: dict[str, bool] = {}
    for each in asked.sort:
        order.setdefault(_column(window, each.column).name, each.descending)
    for column in window.key_columns:
        order.setdefault(column.name, False)
    return Choice(window, [_test(_column(window, term.column), term) for term in asked.where], [*order.items()])


def _column(window: Element, name: str) -> Column:
    for column in window.visible_columns:
        if column.name.lower() == name.lower():
            return column
    hint = did_you_mean(name, [column.name for column in window.visible_columns])
    raise QueryError(f"{window.name} has no column {name}.{hint}")


def _test(column: Column, term: Term) -> tuple[str, str, pa.Array]:
    try:
        if term.test.endswith("null") != (term.value is None):
            raise ValueError(f"`{term.test}` takes {'a' if term.value is None else 'no'} value.")
        if term.test == "contains" and column.type.kind is not Kind.TEXT:
            raise ValueError(f"`contains` is for TEXT, and it is {column.type}.")
        return column.name, term.test, pa.nulls(0) if term.value is None else from_text(column, [term.value])
    except ValueError as error:
        raise QueryError(f"Cannot filter on {column.name}: {error}") from None


class Arrangement:
    """The rows that pass. Their order and their sums are worked out when first needed, and kept. NULLs come last."""

    def __init__(self, rows: pa.Table, choice: Choice) -> None:
        masks = [satisfies(rows[name], test, values) for name, test, values in choice.tests if rows.num_rows]
        self._rows = rows.filter(reduce(pc.and_, masks)) if masks else rows
        self._window, self._order = choice.window, choice.order
        self.count: int = self._rows.num_rows

    def page(self, offset: int, limit: int) -> list[msgspec.Raw]:
        """Each row as JSON."""
        if offset >= self.count:
            return []
        rows = self._rows
        if self.count > 1:
            rows = _taken(rows, (self._head if offset + limit <= _HEAD_ROWS else self._all).slice(offset, limit))
        return [*map(msgspec.Raw, encode.json_rows(self._window.visible_columns, rows).to_pylist())]

    @cached_property
    def sums(self) -> dict[str, str]:
        """Of each exact column outside the key."""
        sums = {}
        for column in self._window.visible_columns:
            if column.type.is_exact and column not in self._window.key_columns:
                wide = self._rows[column.name].cast(pa.decimal256(DIGITS_MAX, column.type.scale))
                sums[column.name] = format(pc.sum(wide, min_count=0).as_py(), "f")
        return sums

    @cached_property
    def _head(self) -> pa.Array:
        keys, ways = sort_keys(self._rows, self._order)
        return pc.select_k_unstable(keys, min(self.count, _HEAD_ROWS), ways)

    @cached_property
    def _all(self) -> pa.Array:
        return pc.sort_indices(*sort_keys(self._rows, self._order))


def _taken(rows: pa.Table, places: pa.Array) -> pa.Table:
    """`take` would first copy every chunk into one."""
    return pa.concat_tables(rows.slice(place, 1) for place in places.to_pylist()).combine_chunks()
