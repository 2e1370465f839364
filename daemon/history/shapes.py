"""What the log holds for an output may be in the columns of an earlier program. This brings it to today's.

A stream's records are conformed. A window's deleted keys are too, if readers would see no difference. Any others are
former keys, which must be spelled as they were then.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa

from postline.adapters.adjustments import ADJUSTMENT
from postline.adapters.contract import FormerKeys
from postline.daemon.errors import UserError
from postline.daemon.history.timeline import Timeline
from postline.views.conforming import conformed, respelled
from postline.views.events import stream_schema
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Column
from postline.views.sql.versions import Version

_ONE_ROW = pa.table({"row": [1]}).select([])


class Shapes:
    """The other shapes that a window has had since a commit. Making one may compile SQL."""

    def __init__(self, timeline: Timeline, window: Element, after: int) -> None:
        self._key = window.key_columns
        self._earlier_keys: set[tuple[Column, ...]] = set()
        self.changed_at = 0  # The last commit that gave it another shape, if any did.
        self.was_absent = False  # Then nothing logged says which of the rows that it had before are gone.
        before = (timeline.first_texts, *(revision.texts for revision in timeline.applies))
        for texts, revision in zip(before, timeline.applies, strict=False):
            if revision.commit > after:
                old = _compiled(tuple(texts.items())).find(window.name)
                if not old or old.name != window.name or not old.is_window or old.access is Access.LOCAL:
                    self.changed_at, self.was_absent = revision.commit, True
                elif (old.columns, old.key) != (window.columns, window.key):
                    self.changed_at = revision.commit
                    self._earlier_keys.add(tuple(old.key_columns))

    def unlogged(self) -> list[FormerKeys]:
        """The one row that it had while it had no key."""
        return [FormerKeys((), _ONE_ROW)] if self._key and () in self._earlier_keys else []

    def sorted(self, keys: pa.Table) -> pa.Table | FormerKeys | None:
        """Deleted keys that were logged up to `changed_at`. None for the records of a stream that had its name."""
        if (alike := respelled(keys, schema_of(self._key))) is not None and not any(
            values.null_count and not column.nullable for column, values in zip(self._key, alike.columns, strict=True)
        ):
            return alike
        for key in self._earlier_keys:
            if (keys.schema.names, keys.schema.types) == (schema_of(key).names, schema_of(key).types):
                return FormerKeys(tuple(replace(column, nullable=True) for column in key), keys)
        return None


class Records:
    """Joins a stream's logged records in one table, which has the mark if `adjustments` calls for it."""

    def __init__(self, timeline: Timeline, stream: Element) -> None:
        self._name, self._plain = stream.name, stream_schema(stream)
        self._marked = self._plain.append(ADJUSTMENT.arrow)
        self._required = [column.name for column in stream.columns if not column.nullable and timeline.applies]

    def joined(self, tables: Sequence[pa.Table]) -> pa.Table:
        """Raises UserError if they do not fit."""
        if all(table.schema.equals(self._plain) for table in tables):
            records = pa.concat_tables(tables)
            if not any(records[name].null_count for name in self._required):
                return records
        own = (table for table in tables if "_event" in table.schema.names)  # A window may have had its name.
        try:
            return pa.concat_tables([self._marked.empty_table(), *(conformed(table, self._marked) for table in own)])
        except pa.ArrowInvalid as error:
            cure = "Give the stream a new name, or its column the old type."
            raise UserError(f"An earlier record of {self._name} does not fit its columns: {error}. {cure}") from None


def schema_of(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema(column.arrow for column in columns)


@lru_cache(16)
def _compiled(texts: tuple[tuple[str, str], ...]) -> Program:
    return Version(dict(texts)).compile()
