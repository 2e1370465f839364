"""The order of a window's rows in a file, so that the same rows always give the same bytes."""

import pyarrow as pa

from postline.views.plan.program import Element
from postline.views.plan.types import Kind


def in_key_order(window: Element, rows: pa.Table) -> pa.Table:
    """By the key or, where some of that is hidden, by the columns that are shown. NULL comes last."""
    if rows.num_rows < 2:
        return rows
    import pyarrow.compute as pc

    shown = [column for column in window.key_columns if not column.hidden]
    if len(shown) < len(window.key):
        shown += [column for column in window.visible_columns if column not in shown]
    columns: dict[str, pa.ChunkedArray] = {}
    for column in shown:
        kind, values = column.type, rows[column.name]
        if kind.kind is not Kind.LIST:  # Arrow sorts neither lists nor 64-bit decimals.
            is_narrow = pa.types.is_decimal64(values.type)
            columns[str(len(columns))] = values.cast(pa.decimal128(kind.precision, kind.scale)) if is_narrow else values
    if not columns:
        return rows
    return rows.take(pc.sort_indices(pa.table(columns).combine_chunks(), [(name, "ascending") for name in columns]))
