"""A shard's data folder as a copy of its partition. Each record there is a chunk: some bytes of one file of the folder.

A chunk is written here only once Kafka has committed it, and writing it again does no harm. So the copy is synced only
now and then, and after a crash it is fetched again from the position that was then noted.
"""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from postline.adapters.kafka.lasting import VALUE_BYTES_MAX
from postline.adapters.syncing import sync_folder
from postline.daemon.errors import UserError
from postline.daemon.storage.files import FORMAT, check_format, forget_pages, read_json, write_json
from postline.daemon.storage.uncached import UncachedWriter

POSITION = "position.json"
_FILE = re.compile(r"|identity\.json|log/\d{20}\.log|history/\d{20}\.adjustments")
Pieces = Sequence[bytes | memoryview]


class Chunk(msgspec.Struct, frozen=True, omit_defaults=True):
    """A record's key. One with no file only carries a note."""

    format: int
    epoch: int  # Counts the shard's owners.
    file: str = ""
    start: int = 0  # A chunk at the start of its file replaces the file.
    commit: int | None = None  # With this chunk, the log is whole up to that commit.
    delivered: int | None = None  # Every sink has stored a place no older than this.


class Position(msgspec.Struct, frozen=True):
    topic_id: str
    offset: int = 0  # Of the next record to be copied.
    epoch: int = 0  # It is 0 until the log has begun.
    commit: int = 0
    delivered: int = 0
    format: int = FORMAT


def chunks_of(first: Chunk, buffers: Sequence[bytes | pa.Buffer]) -> Iterator[tuple[Chunk, Pieces]]:
    """Cut bytes into records. Only the last has the notes."""
    start, pieces, room = first.start, list[memoryview](), VALUE_BYTES_MAX
    for buffer in buffers:
        rest = memoryview(buffer).cast("B")
        while len(rest) > room:
            yield Chunk(FORMAT, first.epoch, first.file, start), [*pieces, rest[:room]]
            start, rest, pieces, room = start + VALUE_BYTES_MAX, rest[room:], [], VALUE_BYTES_MAX
        pieces.append(rest)
        room -= len(rest)
    yield replace(first, start=start), pieces


def read_chunk(key: bytes, where: Path) -> Chunk:
    try:
        chunk = msgspec.msgpack.decode(key, type=Chunk)
    except msgspec.DecodeError:
        chunk = None
    if chunk is None or not _FILE.fullmatch(chunk.file) or chunk.start < 0:
        raise UserError(f"The partition that {where} is copied from holds a record that Postline did not write.")
    check_format(where, chunk.format)
    return chunk


class Mirror:
    """One thread writes, and any other may save."""

    def __init__(self, folder: Path, topic: str, topic_id: str) -> None:
        self.folder = folder
        self.position = read_json(folder / POSITION, Position) if (folder / POSITION).exists() else Position(topic_id)
        if self.position.topic_id != topic_id:
            raise UserError(
                f"{folder} is the copy of another log than the topic {topic} now holds. If that was deleted, this "
                "may be the only copy: `postline backup` can save it. To join this cluster, use an empty data folder."
            )
        self._saved: Position | None = None
        self._unsynced: dict[str, None] = {}  # The files, in the order in which they were first written.
        self._changing, self._saving = threading.Lock(), threading.Lock()
        self._open: tuple[str, int] | None = None
        self._uncached = UncachedWriter()
        self.save()

    def write(self, chunks: Sequence[tuple[Chunk, Pieces]], next_offset: int) -> None:
        position = self.position
        for chunk, pieces in chunks:
            if chunk.file:
                self._put(chunk, pieces)
            if chunk.commit is not None:
                position = replace(position, epoch=chunk.epoch, commit=chunk.commit)
            if chunk.delivered is not None:
                position = replace(position, delivered=chunk.delivered)
        with self._changing:
            self._unsynced |= dict.fromkeys(chunk.file for chunk, _ in chunks if chunk.file)
            self.position = replace(position, offset=next_offset)

    def save(self) -> None:
        """Sync what has been written, and note its position."""
        with self._saving:
            with self._changing:
                position, paths, self._unsynced = self.position, [self.folder / each for each in self._unsynced], {}
            if position == self._saved:
                return
            for path in paths:
                _sync(path, is_finished=path != paths[-1])
            for folder in {path.parent for path in paths}:
                sync_folder(folder)
            write_json(self.folder / POSITION, position)
            self._saved = position

    def close(self) -> None:
        if self._open:
            os.close(self._open[1])
            self._open = None

    def _put(self, chunk: Chunk, pieces: Pieces) -> None:
        if not self._open or self._open[0] != chunk.file or not chunk.start:
            self.close()
            flags = os.O_WRONLY | os.O_CREAT | (0 if chunk.start else os.O_TRUNC)
            self._open = chunk.file, os.open(self.folder / chunk.file, flags, 0o600)
        os.lseek(self._open[1], chunk.start, os.SEEK_SET)
        self._uncached.write(self._open[1], chunk.start, pieces)


def _sync(path: Path, *, is_finished: bool) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if is_finished:
            forget_pages(file.fileno())
