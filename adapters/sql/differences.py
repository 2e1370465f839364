"""Compares the rows that a query gave with those that a window holds, by their declared values and not their text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from postline.views.events import Op
from postline.views.plan.program import Element

_REFUSED, _CODE_BITS = pa.scalar(Op.REFUSED, pa.uint8()), pa.scalar(32, pa.int64())


@dataclass(frozen=True)
class Differences:
    """Masks: the last over the rows that are held, the others over the records."""

    changed: pa.Array  # Sound, and new or different. A row that is given twice counts once.
    unsound: pa.Array  # It can never post as it stands.
    contested: pa.Array  # Its key is also given with other values.
    gone: pa.Array  # No record has its key, not even an unsound one.


def compare(window: Element, records: pa.Table, held: pa.Table) -> Differences:
    """`records` are decoded, and `held` has the window's columns."""
    new, old = ([_comparable(table.column(n)) for n in range(len(window.columns))] for table in (records, held))
    keys = _numbered([pa.chunked_array([new[n], old[n]]) for n in window.key])
    new_keys, old_keys = keys[: records.num_rows], keys[records.num_rows :]
    lacking = [new[n].is_null() for n, column in enumerate(window.columns) if not column.nullable or n in window.key]
    unsound = reduce(pc.or_, lacking, pc.equal(records["_op"].combine_chunks(), _REFUSED))

    firsts = pc.index_in(new_keys, new_keys)
    repeated = contested = pc.and_(new_keys.is_valid(), pc.not_equal(firsts, pa.arange(0, len(firsts))))
    if repeated.true_count:
        disputed = new_keys.filter(pc.and_not(repeated, _same(new, new, firsts)))
        contested = pc.is_in(new_keys, disputed)
    places = pc.index_in(new_keys, old_keys)
    unchanged = places.is_valid()
    if unchanged.true_count:
        unchanged = pc.and_(unchanged, _same(new, old, places))
    changed = pc.invert(reduce(pc.or_, [unchanged, unsound, repeated, contested]))
    return Differences(changed, unsound, contested, pc.invert(pc.is_in(old_keys, new_keys)))


def _comparable(column: pa.ChunkedArray) -> pa.Array:
    if column.type == pa.string():
        return column.cast(pa.large_string()).combine_chunks()
    values = column.combine_chunks()
    if pa.types.is_floating(values.type):
        return pc.add(values, pa.scalar(0, values.type))  # The engine keeps no -0.
    return values.view(pa.int64()) if pa.types.is_decimal64(values.type) else values


def _numbered(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    """For each row a number that only rows with the same values have, or NULL if one of them is."""

    def codes(values: pa.Array) -> pa.Array:
        return values.dictionary_encode().indices.cast(pa.int64())

    first, *rest = (codes(column.combine_chunks()) for column in columns)
    return reduce(lambda left, right: codes(pc.add(pc.shift_left(left, _CODE_BITS), right)), rest, first)


def _same(rows: Sequence[pa.Array], others: Sequence[pa.Array], places: pa.Array) -> pa.Array:
    """Whether each row has the values of the other one at its place."""

    def same(left: pa.Array, right: pa.Array) -> pa.Array:
        return pc.coalesce(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))

    return reduce(pc.and_, (same(left, right.take(places)) for left, right in zip(rows, others, strict=True)))
