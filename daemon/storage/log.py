"""The log: every commit, in segments that are named after their first. A commit has a frame for each entry.

A crash can tear only what was written after the last sync. Each frame names the commit that was synced before it,
so a fault that a later frame vouches for is damage, and any other fault in the last segment is a torn tail.
"""

import logging
import os
from collections.abc import Collection, Generator, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from postline.daemon.commits import Commit, Outbound
from postline.daemon.storage import entries
from postline.daemon.storage.files import Damaged, creating, numbered, numbered_path
from postline.daemon.storage.frames import HEADING_BYTES, Frame, FrameReader, FrameWriter, write_heading

SEGMENT_BYTES = 64 << 20
_SUFFIX = ".log"
_sync_data = getattr(os, "fdatasync", os.fsync)
_logger = logging.getLogger(__name__)


def create_segment(folder: Path, log_id: str, first_commit: int) -> bytes:
    with creating(numbered_path(folder, first_commit, _SUFFIX)) as descriptor:
        return write_heading(descriptor, log_id)


class SegmentLog:
    """One thread appends, while any others read what is durable."""

    def __init__(self, folder: Path, log_id: str, known_commit: int) -> None:
        """Open for appending. `known_commit` was once durable, so a log that ends before it is damaged."""
        self._folder = folder
        self._log_id = log_id
        segments = numbered(folder, _SUFFIX)
        if not segments:
            raise Damaged(folder, "it holds no segment")
        first_commit = max(segments)
        path = segments[first_commit]
        with FrameReader(path, log_id) as reader:
            self.last_commit, end = _last_whole_commit(reader, first_commit)
        if self.last_commit < known_commit:
            raise Damaged(path, f"the log ends at commit {self.last_commit}, but a snapshot has commit {known_commit}")
        if torn := path.stat().st_size - end:
            _logger.warning("Cut %d bytes of an unfinished commit from %s.", torn, path)
            os.truncate(path, end)
        self._append_to(path, reader.marker)
        _sync_data(self._descriptor)  # A killed process leaves whole commits that are not yet on disk.

    def append(self, commits: Sequence[Commit]) -> int:
        if self._segment_bytes >= SEGMENT_BYTES:
            marker = create_segment(self._folder, self._log_id, self.last_commit + 1)
            if hasattr(os, "posix_fadvise"):  # Reusing these pages is cheaper than filling memory with fresh ones.
                os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            self.close()
            self._append_to(numbered_path(self._folder, self.last_commit + 1, _SUFFIX), marker)
        written = 0
        for commit in commits:
            for count, entry in enumerate(commit.entries, 1):
                is_last = count == len(commit.entries)
                notes = entries.notes_of(entry) | {"progress": commit.progress if is_last else {}}
                parts = entries.parts_of(entry)
                written += self._writer.write(
                    notes, parts, commit=commit.number, synced=self.last_commit, is_last=is_last
                )
        _sync_data(self._descriptor)
        self.last_commit = commits[-1].number
        self._segment_bytes += written
        return written

    def replay(self, after: int) -> Iterator[tuple[Commit, int]]:
        """Each commit that follows `after`, to the end, with its size in bytes."""
        found, size = [], 0
        for reader, frame in self._frames(after):
            found.append(entries.entry_from(frame.notes, reader.batches(frame, entries.is_replayed)))
            size += frame.end - frame.start
            if frame.is_last:
                yield Commit(frame.commit, found, frame.notes["progress"]), size
                found, size = [], 0

    def outbound(self, after: int, outputs: Collection[str]) -> Generator[Outbound, None, None]:
        output_of = {part: output for output in outputs for part in entries.outbound_parts(output)}
        tables, size = [], 0
        for reader, frame in self._frames(after):
            for part, batches in reader.batches(frame, output_of.__contains__).items():
                tables.append((output_of[part], pa.Table.from_batches(batches)))
            size += sum(length for part, length, _ in frame.parts if part in output_of)
            if frame.is_last:
                yield Outbound(frame.commit, tables, size)
                tables, size = [], 0

    def close(self) -> None:
        os.close(self._descriptor)

    def _append_to(self, path: Path, marker: bytes) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._writer = FrameWriter(self._descriptor, marker)
        self._segment_bytes = path.stat().st_size

    def _frames(self, after: int) -> Iterator[tuple[FrameReader, Frame]]:
        if after >= self.last_commit:
            return
        expected = max((first for first in numbered(self._folder, _SUFFIX) if first <= after + 1), default=after + 1)
        while expected <= self.last_commit:
            path = numbered_path(self._folder, expected, _SUFFIX)
            if not path.exists():
                raise Damaged(path, "it is missing")
            with FrameReader(path, self._log_id) as reader:
                for frame in reader:
                    if frame.commit != expected:
                        raise Damaged(path, f"commit {frame.commit} stands where {expected} should")
                    if frame.commit > after:
                        yield reader, frame
                    expected += frame.is_last
            following = numbered_path(self._folder, expected, _SUFFIX)
            if expected <= self.last_commit and (following == path or not following.exists()):
                raise Damaged(path, f"it ends before commit {expected}, and no {following.name} follows it")


def _last_whole_commit(reader: FrameReader, first_commit: int) -> tuple[int, int]:
    """Its number, and the byte at which it ends."""
    commit, end = first_commit - 1, HEADING_BYTES
    try:
        for frame in reader:
            reader.verify(frame)
            if frame.is_last:
                commit, end = frame.commit, frame.end
    except Damaged:
        if reader.last_synced(end) > commit:
            raise
    return commit, end
