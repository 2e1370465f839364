"""Typed values as text that both databases, and our own conversion, read back exactly."""

import pyarrow as pa
import pyarrow.compute as pc

# Arrow takes far longer to infer the type of a Python value than to compute on a small array.
NOTHING, _UTC = pa.scalar("", pa.string()), pa.scalar("Z", pa.string())
_PLAIN_SCALE_MAX = 6  # Beyond it Arrow gives a small decimal an exponent.


def spelled(values: pa.Array) -> pa.Array:
    """A DECIMAL has its full scale and an instant all its digits, so that equal values have equal text."""
    kind = values.type
    if pa.types.is_timestamp(kind):
        return pc.binary_join_element_wise(values.view(pa.timestamp("us")).cast(pa.string()), _UTC, NOTHING)
    texts = values.cast(pa.string())
    if pa.types.is_decimal(kind) and kind.scale > _PLAIN_SCALE_MAX and pc.match_substring(texts, "E").true_count:
        return pa.array([None if value is None else f"{value:f}" for value in values.to_pylist()], pa.string())
    return texts


def spelled_rows(rows: pa.RecordBatch) -> list[tuple[str, ...]]:
    return list(zip(*(spelled(column).to_pylist() for column in rows.columns), strict=True))


def in_one_batch(rows: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([column.combine_chunks() for column in rows.columns], schema=rows.schema)


def slices(rows: pa.Table, rows_max: int, size_bytes: int = 8 << 20) -> list[pa.RecordBatch]:
    """Of about that size, if the rows are alike."""
    if not rows.num_rows:
        return []
    step = min(rows_max, size_bytes * rows.num_rows // max(rows.get_total_buffer_size(), 1) + 1)
    if step >= rows.num_rows and len(batches := list(rows.to_batches())) == 1:
        return batches
    return [in_one_batch(rows.slice(start, step)) for start in range(0, rows.num_rows, step)]
