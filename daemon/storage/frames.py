"""The layout of log segments and snapshots: a heading, then frames.

    heading   "POSTLINE", format, log id, marker, checksum
    frame     marker, commit, synced, is last, length of metadata, its checksum, checksum of all these
              metadata (msgpack): the caller's notes, each part's name, length and checksum, and any new schemas
              parts: each one Arrow IPC record batch

Checksums are CRC-32C. Each part has its own, so a reader pays only for those that it takes. A schema is written when
its name is first used in a stretch of the file, so reading can begin at any stretch's first frame. The marker is
random, so no record can imitate a frame, and frames can be found from any byte: by bisection, or beyond damage.
Nothing is compressed: LZ4 saves two fifths of the bytes, but triples the CPU time.
"""

import os
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import pyarrow as pa
from crc32c import crc32c

from postline.daemon.storage.files import FORMAT, Damaged, check_format

_MAGIC = b"POSTLINE"
_HEADING = struct.Struct("<8sI16s8s")
_PREFIX = struct.Struct("<8sQQ?II")
_CHECKSUM = struct.Struct("<I")
HEADING_BYTES = _HEADING.size + _CHECKSUM.size
_PREFIX_BYTES = _PREFIX.size + _CHECKSUM.size
STRETCH_BYTES = 256 << 10
_SEARCH_BYTES = 64 << 10
_BUFFERS_PER_WRITE_MAX = 1024


class _Prefix(NamedTuple):
    marker: bytes
    commit: int
    synced: int
    is_last: bool
    metadata_bytes: int
    metadata_checksum: int


@dataclass(frozen=True)
class Frame:
    commit: int
    is_last: bool  # Of its commit.
    notes: Mapping[str, Any]
    parts: Sequence[tuple[str, int, int]]
    start: int  # Of the parts.
    end: int


def sealed(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(crc32c(data))


def is_sealed(data: bytes, size: int) -> bool:
    return len(data) == size and sealed(data[: -_CHECKSUM.size]) == data


def new_heading(log_id: str) -> tuple[bytes, bytes]:
    """That of a new file, and its marker."""
    marker = os.urandom(8)
    return sealed(_HEADING.pack(_MAGIC, FORMAT, bytes.fromhex(log_id), marker)), marker


def write_heading(descriptor: int, log_id: str) -> bytes:
    """Begin a file, and return its marker."""
    heading, marker = new_heading(log_id)
    write_all(descriptor, [heading])
    return marker


def write_all(descriptor: int, buffers: Sequence[bytes | memoryview | pa.Buffer]) -> None:
    done = 0
    pending = list(buffers)
    while done < len(pending):
        written = os.writev(descriptor, pending[done : done + _BUFFERS_PER_WRITE_MAX])
        while done < len(pending) and written >= len(pending[done]):
            written -= len(pending[done])
            done += 1
        if written:
            pending[done] = pending[done][written:]


class Framer:
    """Spells the frames of one file, and hands each to `put`."""

    def __init__(self, put: Callable[[Sequence[bytes | pa.Buffer]], None], marker: bytes, offset: int) -> None:
        self._put = put
        self._marker = marker
        self._schemas: dict[str, pa.Schema] = {}
        self.offset = offset  # Of the next frame, if nothing else is written to the file.

    def write(
        self,
        notes: Mapping[str, Any],
        batches: Iterable[tuple[str, pa.RecordBatch]],
        *,
        commit: int,
        synced: int,
        is_last: bool,
    ) -> int:
        """Append a frame, and return its length. `synced` is the last commit known to be on disk."""
        parts, bodies, schemas = [], [], {}
        for name, batch in batches:
            if name not in self._schemas or not self._schemas[name].equals(batch.schema):
                self._schemas[name] = batch.schema
                schemas[name] = batch.schema.serialize().to_pybytes()
            bodies.append(body := batch.serialize())
            parts.append((name, body.size, crc32c(body)))
        metadata = msgpack.packb((notes, parts, schemas))
        prefix = sealed(_PREFIX.pack(self._marker, commit, synced, is_last, len(metadata), crc32c(metadata)))
        self._put([prefix, metadata, *bodies])
        start = self.offset
        self.offset += len(prefix) + len(metadata) + sum(length for _, length, _ in parts)
        if self.offset // STRETCH_BYTES > start // STRETCH_BYTES:
            self._schemas.clear()
        return self.offset - start


class FrameWriter(Framer):
    def __init__(self, descriptor: int, marker: bytes) -> None:
        super().__init__(partial(write_all, descriptor), marker, os.fstat(descriptor).st_size)


class FrameReader:
    """Reads one file. It may follow a writer, if asked only for frames that are already whole."""

    def __init__(self, path: Path, log_id: str) -> None:
        self.path = path
        self._log_id = log_id
        self._schemas: dict[str, pa.Schema] = {}
        self.offset = HEADING_BYTES  # Of the next frame.

    def __enter__(self) -> "FrameReader":
        self._descriptor = os.open(self.path, os.O_RDONLY)
        try:
            self.marker = self._read_heading()
        except BaseException:
            os.close(self._descriptor)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def __iter__(self) -> Iterator[Frame]:
        while data := os.pread(self._descriptor, _PREFIX_BYTES, self.offset):
            if not is_sealed(data, _PREFIX_BYTES):
                raise Damaged(self.path, f"no frame starts at byte {self.offset}")
            prefix = _Prefix(*_PREFIX.unpack_from(data))
            start = self.offset + _PREFIX_BYTES
            notes, parts, schemas = msgpack.unpackb(self._read(start, prefix.metadata_bytes, prefix.metadata_checksum))
            self._schemas |= {name: pa.ipc.read_schema(pa.py_buffer(schema)) for name, schema in schemas.items()}
            start += prefix.metadata_bytes
            self.offset = start + sum(length for _, length, _ in parts)
            yield Frame(prefix.commit, prefix.is_last, notes, parts, start, self.offset)

    def batches(self, frame: Frame, wanted: Callable[[str], bool]) -> dict[str, list[pa.RecordBatch]]:
        """Some parts of the frame that was read last, by name."""
        found = defaultdict(list)
        for name, body in self._bodies(frame, wanted):
            if name not in self._schemas:
                raise Damaged(self.path, f"a frame before byte {frame.start} is unreadable")
            found[name].append(pa.ipc.read_record_batch(pa.py_buffer(body), self._schemas[name]))
        return dict(found)

    def verify(self, frame: Frame) -> None:
        for _ in self._bodies(frame, lambda _: True):
            pass

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def skip_towards(self, commit: int) -> int | None:
        """Skip whole stretches of earlier commits. If there are any, return the commit of the next frame."""
        size = self.size

        def is_too_far(start: int) -> bool:
            return next((prefix.commit for _, prefix in self._prefixes(start, size)), commit) >= commit

        starts = range(STRETCH_BYTES, size, STRETCH_BYTES)
        if not (skipped := bisect_left(starts, True, key=is_too_far)):
            return None
        self.offset, prefix = next(self._prefixes(starts[skipped - 1], size))
        return prefix.commit

    def last_synced(self, start: int, end: int) -> int:
        """The latest commit that any readable frame between these bytes knew to be on disk."""
        return max((prefix.synced for _, prefix in self._prefixes(start, end)), default=0)

    def _prefixes(self, start: int, end: int) -> Iterator[tuple[int, _Prefix]]:
        """Each sound one that begins between these bytes, and where."""
        for offset in range(start, end, _SEARCH_BYTES):
            content, found = os.pread(self._descriptor, _SEARCH_BYTES + _PREFIX_BYTES, offset), -1
            while 0 <= (found := content.find(self.marker, found + 1)) < min(_SEARCH_BYTES, end - offset):
                if is_sealed(data := content[found : found + _PREFIX_BYTES], _PREFIX_BYTES):
                    yield offset + found, _Prefix(*_PREFIX.unpack_from(data))

    def _read_heading(self) -> bytes:
        data = os.pread(self._descriptor, HEADING_BYTES, 0)
        if not (data.startswith(_MAGIC) and is_sealed(data, HEADING_BYTES)):
            raise Damaged(self.path, "its heading is unreadable")
        _, version, log_id, marker = _HEADING.unpack_from(data)
        check_format(self.path, version)
        if log_id.hex() != self._log_id:
            raise Damaged(self.path, f"it belongs to log {log_id.hex()}, not {self._log_id}")
        return bytes(marker)

    def _bodies(self, frame: Frame, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
        start = frame.start
        for name, length, checksum in frame.parts:
            if wanted(name):
                yield name, self._read(start, length, checksum)
            start += length

    def _read(self, start: int, length: int, checksum: int) -> bytes:
        data = os.pread(self._descriptor, length, start)
        if len(data) != length or crc32c(data) != checksum:
            raise Damaged(self.path, f"the {length} bytes from byte {start} fail their checksum")
        return data
