"""When history changes, a stream's records for an event are reversed and replaced. One more column marks those.

A table of records has that column only if some are adjustments, or were made by an earlier program. Either kind may be
NULL in any column, since the stream may have gained it later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from postline.views.plan.types import TEXT, Column

ADJUSTMENT = Column("_adjustment", TEXT)  # Records that are not adjustments lack it, or have NULL.
REVERSAL, REPLACEMENT = "reversal", "replacement"


def is_marked(records: pa.Table | pa.RecordBatch) -> bool:
    return bool(records.schema.get_field_index(ADJUSTMENT.name) >= 0)


def shown(columns: Sequence[Column], records: pa.Table | pa.RecordBatch) -> tuple[Column, ...]:
    """The columns in which to write these records, given those of ordinary ones."""
    if not is_marked(records):
        return tuple(columns)
    return (*(replace(column, nullable=True) for column in columns if column != ADJUSTMENT), ADJUSTMENT)


def runs(records: pa.Table) -> Iterator[tuple[pa.Table, bool]]:
    """Stretches of records, in order, each with whether they are adjustments."""
    if not is_marked(records):
        yield records, False
        return
    import pyarrow.compute as pc

    found, start = pc.run_end_encode(records[ADJUSTMENT.name].is_valid().combine_chunks()), 0
    for end, are_adjustments in zip(found.run_ends.to_pylist(), found.values.to_pylist(), strict=True):
        yield records.slice(start, end - start), are_adjustments
        start = end
