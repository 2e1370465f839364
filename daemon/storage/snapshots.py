"""Snapshots: the whole state at one durable commit. They only shorten recovery, so any of them may be lost."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from postline.daemon.commits import Progress
from postline.daemon.storage.disk_memory import IN_MEMORY_BYTES_MAX, DiskMemory
from postline.daemon.storage.files import Damaged, creating, numbered, numbered_path
from postline.daemon.storage.frames import FrameReader, FrameWriter, write_heading

SNAPSHOT = ".snapshot"
_FRAME_ROWS_MAX = 1 << 16
_COLD = "register/"  # These tables lie on disk in the books, so they may be larger than memory.
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    commit: int
    progress: Progress
    spills: Mapping[str, int]  # By stream. It lacks the ids that these took away.
    slices: Iterable[tuple[str, pa.Table]]  # Each table has at least one.
    next_event: int = 0


class Snapshots:
    def __init__(self, folder: Path, log_id: str) -> None:
        self._folder = folder
        self._log_id = log_id

    @property
    def last_commit(self) -> int:
        return max(numbered(self._folder, SNAPSHOT), default=0)

    def write(self, snapshot: Snapshot) -> int:
        """Add a snapshot, thin out older ones, and return its size in bytes."""
        commit, size = snapshot.commit, 0
        with creating(numbered_path(self._folder, commit, SNAPSHOT)) as descriptor:
            writer = FrameWriter(descriptor, write_heading(descriptor, self._log_id))
            for name, table in snapshot.slices:
                for batch in table.to_batches(_FRAME_ROWS_MAX) or [pa.RecordBatch.from_pylist([], table.schema)]:
                    size += writer.write({}, [(name, batch)], commit=commit, synced=commit, is_last=False)
            notes = {"progress": snapshot.progress, "spills": snapshot.spills, "next_event": snapshot.next_event}
            writer.write(notes, [], commit=commit, synced=commit, is_last=True)
        paths = numbered(self._folder, SNAPSHOT)
        for old in paths.keys() - worth_keeping(paths):
            paths[old].unlink()
        return size

    def newest_first(self) -> Iterator[tuple[Snapshot, int]]:
        """Each that is sound, with its tables whole and its size in bytes. Damaged ones are set aside."""
        for path in reversed(numbered(self._folder, SNAPSHOT).values()):
            try:
                yield self.read(path), path.stat().st_size
            except Damaged as damage:
                _logger.warning("%s is damaged: %s. Recovering from an earlier point.", path, damage.how)
                path.replace(path.with_suffix(".damaged"))

    def latest(self, is_wanted: Callable[[int, int], bool]) -> int | None:
        """The commit of the newest whose commit and next event will do. This may run beside a writer."""
        for commit, path in reversed(numbered(self._folder, SNAPSHOT).items()):
            with suppress(Damaged, FileNotFoundError), FrameReader(path, self._log_id) as reader:
                last = next((frame for frame in reader if frame.is_last), None)
                if last and is_wanted(commit, last.notes["next_event"]):
                    return commit
        return None

    def read_latest(self, is_wanted: Callable[[int, int], bool]) -> Snapshot | None:
        """As `latest`, of those that are sound."""
        failed: set[int] = set()
        while commit := self.latest(lambda commit, event: commit not in failed and is_wanted(commit, event)):
            with suppress(Damaged, FileNotFoundError):
                return self.read(numbered_path(self._folder, commit, SNAPSHOT))
            failed.add(commit)
        return None

    def read(self, path: Path) -> Snapshot:
        batches: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        disk, cold_bytes = DiskMemory(self._folder), 0
        with FrameReader(path, self._log_id) as reader:
            for frame in reader:
                if frame.is_last:
                    tables = [(name, pa.Table.from_batches(each)) for name, each in batches.items()]
                    return Snapshot(
                        frame.commit, frame.notes["progress"], frame.notes["spills"], tables, frame.notes["next_event"]
                    )
                for name, more in reader.batches(frame, lambda _: True).items():
                    if name.startswith(_COLD):
                        cold_bytes += sum(batch.nbytes for batch in more)
                        if cold_bytes > IN_MEMORY_BYTES_MAX:
                            more = disk.kept(pa.Table.from_batches(more)).to_batches() or more
                    batches[name] += more
        raise Damaged(path, "it ends early")


def worth_keeping(commits: Collection[int]) -> set[int]:
    """The newest two, and the oldest of those whose ages in commits share a power of four."""
    newest_first = sorted(commits, reverse=True)
    oldest_by_age = {(newest_first[0] - commit).bit_length() // 2: commit for commit in newest_first}
    return {*newest_first[:2], *oldest_by_age.values()}
