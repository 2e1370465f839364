"""The table [log] of `postline.toml`. Without it the whole log is kept."""

from typing import Annotated

import msgspec


class LogSettings(msgspec.Struct, frozen=True):
    retention_days: Annotated[float, msgspec.Meta(gt=0)] | None = None
    retention_gib: Annotated[float, msgspec.Meta(gt=0)] | None = None
    may_skip: tuple[str, ...] = ()  # The sinks that start from the oldest commit, if those that they lack are gone.

    @property
    def has_retention(self) -> bool:
        return self.retention_days is not None or self.retention_gib is not None


KEEP_ALL = LogSettings()
