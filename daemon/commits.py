"""A commit: a run of whole events that becomes durable, and visible, at once. Commits are numbered from 1."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from postline.daemon.entry import Entry

Progress = Mapping[str, Mapping[str, int]]  # By adapter: where to resume each partition.


@dataclass(frozen=True)
class Commit:
    number: int
    entries: Sequence[Entry]  # At least one.
    progress: Progress  # Of the partitions that moved.


@dataclass(frozen=True)
class Outbound:
    """What a commit holds for some outputs: a stream's records, or the keys deleted from a window."""

    commit: int
    tables: Sequence[tuple[str, pa.Table]]
    size: int  # In bytes.


class Log(Protocol):
    """What the commit loop and the deliveries need of a log. Its methods block."""

    first_commit: int  # The oldest that it still holds.

    def append(self, commits: Sequence[Commit]) -> int:
        """Make these commits durable, and return the bytes written. After a failure the log must not be used."""

    def outbound(self, after: int, outputs: Collection[str]) -> Generator[Outbound, None, None]:
        """Each commit that follows `after`. Ask only for those that are durable."""


def merge_progress(into: dict[str, dict[str, int]], moved: Progress) -> None:
    for adapter, partitions in moved.items():
        into.setdefault(adapter, {}).update(partitions)


def size_of(data: pa.Table | pa.RecordBatch) -> int:
    """The memory that it holds on to. `nbytes` is tighter, but takes ten times as long."""
    return int(data.get_total_buffer_size())
