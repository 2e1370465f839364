"""Rows in the order of their columns' values, so that the same rows always give the same file or page."""

from collections.abc import Sequence

import pyarrow as pa

from postline.views.plan.program import Element
from postline.views.plan.types import Kind

Order = Sequence[tuple[str, bool]]  # Columns, each with whether it descends.


def in_key_order(window: Element, rows: pa.Table) -> pa.Table:
    """By the key or, where some of that is hidden, by the columns that are shown."""
    shown = [column for column in window.key_columns if not column.hidden]
    if len(shown) < len(window.key):
        shown += [column for column in window.visible_columns if column not in shown]
    return in_order(rows, [(column.name, False) for column in shown if column.type.kind is not Kind.LIST])


def in_order(rows: pa.Table, order: Order) -> pa.Table:
    """Ties keep their order, and NULL comes last."""
    if rows.num_rows < 2 or not order:
        return rows
    import pyarrow.compute as pc

    return rows.take(pc.sort_indices(*sort_keys(rows, order)))


def sort_keys(rows: pa.Table, order: Order) -> tuple[pa.Table, list[tuple[str, str]]]:
    """What to give Arrow's sorts. Columns go by number, since it reads a name that starts with a dot as a path."""
    keys = pa.table({str(place): widened(rows[name]) for place, (name, _) in enumerate(order)})
    ways = [(str(place), "descending" if descends else "ascending") for place, (_, descends) in enumerate(order)]
    return keys, ways


def widened(values: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """With 64-bit decimals, Arrow's `is_in` fails, and its sorts fail or go by their bytes."""
    kind = values.type
    return values.cast(pa.decimal128(kind.precision, kind.scale)) if pa.types.is_decimal64(kind) else values
