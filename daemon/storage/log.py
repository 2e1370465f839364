"""Writing the log: commits are added at its end, and whole segments may be removed from its start."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from postline.daemon.commits import Commit
from postline.daemon.storage import entries
from postline.daemon.storage.files import creating, forget_pages, numbered, numbered_path
from postline.daemon.storage.frames import Framer, FrameReader, write_all, write_heading
from postline.daemon.storage.segments import SEGMENT, START, Segments
from postline.daemon.storage.uncached import UncachedWriter
from postline.daemon.storage.watermark import WATERMARK, move_watermark, write_watermark

SEGMENT_BYTES = 64 << 20
_sync_data = getattr(os, "fdatasync", os.fsync)
_logger = logging.getLogger(__name__)


def create_segment(folder: Path, log_id: str, first_commit: int) -> bytes:
    with creating(numbered_path(folder, first_commit, SEGMENT)) as descriptor:
        return write_heading(descriptor, log_id)


def write_commits(framer: Framer, commits: Sequence[Commit], synced: int) -> int:
    """Returns the bytes written."""
    written = 0
    for commit in commits:
        for count, entry in enumerate(commit.entries, 1):
            is_last = count == len(commit.entries)
            notes = entries.notes_of(entry) | {"progress": commit.progress if is_last else {}}
            parts = entries.parts_of(entry)
            written += framer.write(notes, parts, commit=commit.number, synced=synced, is_last=is_last)
    return written


class SegmentLog(Segments):
    """One thread appends, while any others read what is durable. Opening it cuts a torn tail."""

    def __init__(self, folder: Path, log_id: str, known_commit: int) -> None:
        super().__init__(folder, log_id, known_commit)
        path, self._uncached = self._last_path, UncachedWriter()
        if torn := path.stat().st_size - self._whole_bytes:
            _logger.warning("Cut %d bytes of an unfinished commit from %s.", torn, path)
            os.truncate(path, self._whole_bytes)
        if self.watermark < self.last_commit:
            self._write_again(path)
        self._append_to(path, self._marker)
        _sync_data(self._descriptor)  # A killed process leaves whole commits that are not yet on disk.
        write_watermark(folder, log_id, self.last_commit)
        self._watermark = os.open(folder / WATERMARK, os.O_WRONLY)

    def append(self, commits: Sequence[Commit]) -> int:
        if self._writer.offset >= SEGMENT_BYTES:
            marker = create_segment(self.folder, self.log_id, self.last_commit + 1)
            forget_pages(self._descriptor)
            os.close(self._descriptor)
            self._append_to(numbered_path(self.folder, self.last_commit + 1, SEGMENT), marker)
        written = write_commits(self._writer, commits, self.last_commit)
        _sync_data(self._descriptor)
        self.last_commit = commits[-1].number
        move_watermark(self._watermark, self.log_id, self.last_commit)
        return written

    def rest(self) -> None:
        """Sync the watermark, from any thread. A failure loses nothing."""
        try:
            os.fsync(self._watermark)
        except OSError as error:
            _logger.warning("%s cannot be synced: %s", self.folder / WATERMARK, error)

    def remove_before(self, commit: int) -> None:
        """`commit` is the first of a segment. It is noted first, so that what is gone is never taken for damage."""
        with creating(numbered_path(self.folder, commit, START)):
            self.first_commit = commit
        for suffix in (SEGMENT, START):
            for first, path in numbered(self.folder, suffix).items():
                if first < commit:
                    path.unlink()

    def close(self) -> None:
        self.rest()
        os.close(self._watermark)
        os.close(self._descriptor)

    def _write_again(self, path: Path) -> None:
        """What follows the watermark. After a failed sync it can still be read, but no later sync would write it."""
        with FrameReader(path, self.log_id) as reader:
            reader.skip_towards(self.watermark + 1)
        with path.open("r+b", buffering=0) as file:
            file.seek(reader.offset)
            tail = file.read()
            file.seek(reader.offset)
            write_all(file.fileno(), [tail])

    def _append_to(self, path: Path, marker: bytes) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._writer = Framer(self._put, marker, os.fstat(self._descriptor).st_size)

    def _put(self, buffers: Sequence[bytes | pa.Buffer]) -> None:
        self._uncached.write(self._descriptor, self._writer.offset, buffers)
