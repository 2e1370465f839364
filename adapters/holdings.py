"""What a source may learn of the windows that it feeds, so that it can post only what they lack."""

from typing import Protocol, runtime_checkable

import pyarrow as pa


class Holdings(Protocol):
    """Each answer takes in every arrival that the source has handed over."""

    async def rows(self, window: str, keys: pa.RecordBatch | None = None) -> pa.Table:
        """Every row, or those that have these keys."""

    async def missing_keys(self, window: str) -> pa.Table:
        """The keys for which events are parked, each once, in the window's key columns."""

    async def wait_for_commit(self, seconds: float) -> None:
        """Return once there has been a commit since it last returned, or after this long."""


@runtime_checkable
class Comparing(Protocol):
    """A Source that asks for Holdings. A caller whose windows start empty, and that reads once, need give it none."""

    def compare_with(self, holdings: Holdings) -> None:
        """Called once, before it connects."""
