"""Reading the log: every commit, in segments that are named after their first. A commit has a frame for each entry.

A crash can tear only what was written after the last sync. The watermark, and each frame, names a commit that was
synced before it was written. So a fault that either vouches for is damage, and any other in the last segment is a
torn tail.
"""

from collections.abc import Collection, Generator, Iterator
from pathlib import Path

import pyarrow as pa

from postline.daemon.commits import Commit, Outbound
from postline.daemon.errors import UserError
from postline.daemon.storage import entries
from postline.daemon.storage.files import Damaged, numbered, numbered_path
from postline.daemon.storage.frames import HEADING_BYTES, Frame, FrameReader
from postline.daemon.storage.watermark import read_watermark

SEGMENT = ".log"
START = ".start"  # An empty file, named after the commit before which retention has removed the log.


class Removed(UserError):
    def __init__(self, commit: int, first_commit: int) -> None:
        super().__init__(f"Commit {commit} has been removed by log retention. The log begins at {first_commit}.")


class Segments:
    """A log that is only read. Any number of threads may, also while it is written. It takes no lock."""

    def __init__(self, folder: Path, log_id: str, known_commit: int) -> None:
        """`known_commit` was once durable, so a log that ends before it is damaged."""
        self.folder, self.log_id = folder, log_id
        self.watermark = read_watermark(folder, log_id)  # First, since a writer may be moving both on.
        segments = numbered(folder, SEGMENT)
        if not segments:
            raise Damaged(folder, "it holds no segment")
        self.first_commit = self.start  # The oldest that it should hold. A segment that is gone since is damage.
        self._last_path = path = segments[max(segments)]
        with FrameReader(path, log_id) as reader:
            self.last_commit, self._whole_bytes = _last_whole_commit(reader, max(segments), self.watermark)
        self._marker = reader.marker
        for commit, witness in (known_commit, "a snapshot has commit {}"), (self.watermark, "commit {} was synced"):
            if self.last_commit < commit:
                raise Damaged(path, f"the log ends at commit {self.last_commit}, but {witness.format(commit)}")

    def replay(self, after: int, last: int | None = None) -> Iterator[tuple[Commit, int]]:
        """Each commit that follows `after`, to `last` or the end, with its size in bytes."""
        found, size = [], 0
        for reader, frame in self.frames(after, last):
            found.append(entries.entry_from(frame.notes, reader.batches(frame, entries.is_replayed)))
            size += frame.end - frame.start
            if frame.is_last:
                yield Commit(frame.commit, found, frame.notes["progress"]), size
                found, size = [], 0

    def outbound(
        self, after: int, outputs: Collection[str], last: int | None = None
    ) -> Generator[Outbound, None, None]:
        output_of = {part: output for output in outputs for part in entries.outbound_parts(output)}
        tables, size = [], 0
        for reader, frame in self.frames(after, last):
            for part, batches in reader.batches(frame, output_of.__contains__).items():
                tables.append((output_of[part], pa.Table.from_batches(batches)))
            size += sum(length for part, length, _ in frame.parts if part in output_of)
            if frame.is_last:
                yield Outbound(frame.commit, tables, size)
                tables, size = [], 0

    def frames(self, after: int, last: int | None = None) -> Generator[tuple[FrameReader, Frame], None, None]:
        """Those of the durable commits that follow `after`. A frame's parts must be read before the next is taken."""

        def is_wanted(commit: int) -> bool:
            return commit <= self.last_commit and (last is None or commit <= last)

        if not is_wanted(after + 1):
            return
        expected = max((first for first in numbered(self.folder, SEGMENT) if first <= after + 1), default=after + 1)
        while True:
            path = numbered_path(self.folder, expected, SEGMENT)
            try:
                with FrameReader(path, self.log_id) as reader:
                    if expected <= after:
                        expected = reader.skip_towards(after + 1) or expected
                    for frame in reader:
                        if frame.commit != expected:
                            raise Damaged(path, f"commit {frame.commit} stands where {expected} should")
                        if frame.commit > after:
                            yield reader, frame
                        expected += frame.is_last
                        if not is_wanted(expected):
                            return
            except FileNotFoundError:
                if expected < (start := self.start):
                    raise Removed(max(expected, after + 1), start) from None
                raise Damaged(path, "it is missing") from None
            following = numbered_path(self.folder, expected, SEGMENT)
            if following == path or not (following.exists() or expected < self.start):
                raise Damaged(path, f"it ends before commit {expected}, and no {following.name} follows it")

    @property
    def start(self) -> int:
        """The commit at which it should begin."""
        return max(numbered(self.folder, START), default=1)


def _last_whole_commit(reader: FrameReader, first_commit: int, watermark: int) -> tuple[int, int]:
    """Its number, and the byte at which it ends."""
    commit, end = first_commit - 1, HEADING_BYTES
    size = reader.size  # Beyond this a live writer may finish a frame, and vouch for it, while this looks.
    try:
        for frame in reader:
            reader.verify(frame)
            if frame.is_last:
                commit, end = frame.commit, frame.end
    except Damaged:
        if max(watermark, reader.last_synced(end, size)) > commit:
            raise
    return commit, end
