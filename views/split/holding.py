"""Which columns of a row are sure to hold the common key that chose its shard."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from postline.views.plan.expressions import ColumnRef, Expression
from postline.views.plan.program import Element
from postline.views.plan.types import Type


class Part(NamedTuple):
    """One column of a common key. Equal keys of the same types share a shard, whichever inputs they came by."""

    types: tuple[Type, ...]
    place: int


Held = frozenset[Part]
Holding = tuple[Held, ...]  # For each column of a row.
NOTHING: Held = frozenset()


def parts_of(source: Element) -> list[Part]:
    types = tuple(source.columns[column].type for column in source.common_key)
    return [Part(types, place) for place in range(len(types))]


def declared(source: Element) -> Holding:
    parts = dict(zip(source.common_key, parts_of(source), strict=True))
    return tuple(frozenset([parts[n]]) if n in parts else NOTHING for n in range(len(source.columns)))


def held_by(value: Expression, row: Sequence[Held]) -> Held:
    return row[value.index] if isinstance(value, ColumnRef) and value.index < len(row) else NOTHING


def computed(values: Iterable[Expression], row: Sequence[Held]) -> Holding:
    return tuple(held_by(value, row) for value in values)


def in_all(rows: Iterable[Holding]) -> Holding:
    return tuple(frozenset.intersection(*column) for column in zip(*rows, strict=True))


def whole_key(columns: Iterable[Held]) -> list[Part]:
    """The parts of a key that these columns hold between them, in order, or none."""
    held = NOTHING.union(*columns)
    keys = ([Part(part.types, place) for place in range(len(part.types))] for part in sorted(held, key=str))
    return next((key for key in keys if held.issuperset(key)), [])
