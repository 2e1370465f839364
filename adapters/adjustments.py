"""When history changes, a stream's records for an event are reversed and replaced. One more column marks those."""

from postline.views.plan.types import TEXT, Column

ADJUSTMENT = Column("_adjustment", TEXT)  # Records that are not adjustments lack it, or have NULL.
REVERSAL, REPLACEMENT = "reversal", "replacement"
