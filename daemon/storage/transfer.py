"""Copies a data folder's files, which a service may be changing meanwhile, and checks each copy before naming it.

They are chosen in the order in which each needs the next: places, snapshots, runs of ids, the log, the history. So none
is ahead of the log. They are written with the log first, so a copy that is cut short is still consistent.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from postline.daemon.errors import UserError
from postline.daemon.storage.checksums import RUN, SNAPSHOT, check_file
from postline.daemon.storage.files import Damaged, creating, is_unfinished, make_folder, numbered, numbered_path
from postline.daemon.storage.frames import HEADING_BYTES, write_all
from postline.daemon.storage.segments import SEGMENT, START, Segments
from postline.daemon.storage.watermark import write_watermark

FOLDERS = ("log", "snapshots", "ids", "places")
HISTORY = "history"
_CHUNK_BYTES = 4 << 20


class Transfer:
    def __init__(
        self, source: Path, target: Path, log_id: str, is_stopping: Callable[[], bool] = lambda: False
    ) -> None:
        self.names: set[str] = set()  # Of the source's files that the target has now.
        self.copied_bytes = 0
        self._source, self._target, self._log_id, self._is_stopping = source, target, log_id, is_stopping

    def state(self, log: Segments) -> int:
        """Copy all but the places and the folder's own small files. Returns the commit at which the copy ends."""
        for folder in FOLDERS:
            make_folder(self._target / folder)
        with self._held("snapshots", SNAPSHOT) as snapshots, self._held("ids", RUN) as runs:
            self._log(log, commit := log.last_commit)
            for path in files_under(self._source / HISTORY):
                with path.open("rb") as opened:
                    self._copy(path, opened)
            for path, file in (runs | snapshots).items():
                self._copy(path, file)
        return commit

    def small(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            with creating(self._target / name) as descriptor:
                write_all(descriptor, [content])
            self.names.add(name)

    def places(self, files: Mapping[str, bytes]) -> None:
        """As `read_places` gave them. A database takes in its write-ahead log, so that it is replaced as one file."""
        for name, content in files.items():
            if not name.endswith(("-wal", "-shm")):
                make_folder((self._target / name).parent)
                with creating(self._target / name, partial(_take_in, files.get(f"{name}-wal"))) as descriptor:
                    write_all(descriptor, [content])
                self.names.add(name)

    @contextmanager
    def _held(self, folder: str, kind: str) -> Iterator[dict[Path, BinaryIO]]:
        """All that it had at one moment. They are open, so they outlast a merge or a thinning."""
        while True:
            with ExitStack() as stack:
                paths, files = sorted((self._source / folder).glob(f"*{kind}")), {}
                with suppress(FileNotFoundError):
                    files = {path: stack.enter_context(path.open("rb")) for path in paths}
                if paths == sorted((self._source / folder).glob(f"*{kind}")):
                    if len(files) != len(paths):
                        raise Damaged(self._source / folder, "it lists a file that cannot be opened")
                    yield dict(files)
                    return

    def _log(self, log: Segments, commit: int) -> None:
        folder, expected = self._target / "log", log.start
        if not numbered(folder, SEGMENT) and expected > 1:
            with creating(numbered_path(folder, expected, START)):
                pass
        segments = {first: path for first, path in numbered(log.folder, SEGMENT).items() if expected <= first <= commit}
        for first in (first for first in segments if first > expected):
            list(log.frames(first - 2, first - 1))  # Which fails if a segment is missing before this one.
        ends = {reader.path: frame.end for reader, frame in log.frames(max(commit, expected) - 1, commit)}
        if not (oldest := numbered_path(log.folder, expected, SEGMENT)).exists():
            raise Damaged(oldest, "it is missing")
        for path in segments.values() or [oldest]:
            with path.open("rb") as file:
                self._copy(path, file, ends.get(path, None if segments else HEADING_BYTES))
        write_watermark(folder, self._log_id, commit)

    def _copy(self, path: Path, file: BinaryIO, size: int | None = None) -> None:
        """Unless the target has it already. Only the last segment ever changes, and only by growing."""
        name = path.relative_to(self._source)
        size = os.fstat(file.fileno()).st_size if size is None else size
        self.names.add(name.as_posix())
        if (copy := self._target / name).exists() and copy.stat().st_size == size:
            return
        make_folder(copy.parent)
        kind = "" if name.parts[0] == HISTORY else path.suffix
        try:
            with creating(copy, lambda draft: check_file(draft, self._log_id, kind)) as descriptor:
                for start in range(0, size, _CHUNK_BYTES):
                    if self._is_stopping():
                        raise UserError("The service is stopping, so the backup was not finished.")
                    write_all(descriptor, [file.read(min(_CHUNK_BYTES, size - start))])
        except Damaged as damage:
            raise Damaged(path, damage.how) from None
        self.copied_bytes += size


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and not is_unfinished(path))


def read_places(folder: Path) -> dict[str, bytes]:
    """In a service, call it on the event loop. The places are written there, so they are then at one moment."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_under(folder / "places")}


def _take_in(ahead: bytes | None, database: Path) -> None:
    if not ahead:
        return
    beside = database.with_name(f"{database.name}-wal")
    try:
        with creating(beside) as descriptor:
            write_all(descriptor, [ahead])
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA wal_checkpoint(TRUNCATE);")
    except sqlite3.Error as error:
        raise UserError(f"The place {database.stem} cannot be copied: {error}.") from None
    finally:
        beside.unlink(missing_ok=True)
