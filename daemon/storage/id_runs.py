"""A run: spilled ids in the order of their fingerprints, in memory until it is written and then in a file.

    heading, the entries, frames (each block's first word and checksum; the filter), the offset of the first frame

Only the blocks' words and checksums and the filter stay in memory, which is 2.9 bytes an id.
"""

import os
import struct
import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
from crc32c import crc32c

from postline.daemon.storage.files import Damaged, creating
from postline.daemon.storage.frames import HEADING_BYTES, FrameReader, FrameWriter, write_all, write_heading
from postline.views.runtime import id_entries
from postline.views.runtime.buffer import Memory
from postline.views.runtime.id_entries import ENTRY_BYTES

_BLOCK_BYTES = 128 * ENTRY_BYTES
_FILTER_PART_BYTES = 4 << 20
_MERGE_STEP_ENTRIES = 1 << 17
_OFFSET = struct.Struct("<Q")
_HIGH_END = 1 << 63


def _highs(entries: pa.Buffer | bytes) -> Sequence[int]:
    """The leading word of each fingerprint."""
    return memoryview(entries).cast("B").cast("Q")[1::3]


def _new_filter(size: int) -> pa.Buffer:
    return pa.py_buffer(memoryview(Memory().new(size))[:size])


class Run:
    """Holds the ids of some `spills`. Any thread may read it."""

    spills: range
    count: int
    filter: pa.Buffer

    def between(self, lowest: int, end: int) -> pa.Buffer:
        """The entries whose leading words are in a range."""
        nearby = self._around(lowest, end)
        start, stop = (ENTRY_BYTES * bisect_left(_highs(nearby), bound) for bound in (lowest, end))
        return nearby.slice(start, stop - start)

    def find(self, fingerprint: bytes) -> bytes | None:
        high = int.from_bytes(fingerprint[8:], "little")
        alike = self.between(high, high + 1).to_pybytes()
        entries = (alike[start : start + ENTRY_BYTES] for start in range(0, len(alike), ENTRY_BYTES))
        return next((entry for entry in entries if entry.startswith(fingerprint)), None)

    def _around(self, lowest: int, end: int) -> pa.Buffer:
        raise NotImplementedError


class FreshRun(Run):
    def __init__(self, spill: int, entries: pa.Buffer) -> None:
        self.spills, self.count, self.entries = range(spill, spill + 1), entries.size // ENTRY_BYTES, entries
        self.filter = _new_filter(id_entries.filter_bytes(self.count))
        id_entries.add_to_filter(self.filter, entries)

    def _around(self, lowest: int, end: int) -> pa.Buffer:
        return self.entries


class StoredRun(Run):
    def __init__(self, path: Path, log_id: str, known_filter: pa.Buffer | None = None) -> None:
        self.path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)  # A reader may outlast the file's name.
        with FrameReader(path, log_id) as reader:
            size = path.stat().st_size
            (offset,) = _OFFSET.unpack(os.pread(self._descriptor, _OFFSET.size, size - _OFFSET.size))
            if not HEADING_BYTES <= offset < size:
                raise Damaged(path, "its last bytes are unreadable")
            reader.offset, frames = offset, iter(reader)
            head = next(frames)
            (blocks,) = reader.batches(head, bool)["blocks"]
            self.commit, self.spills, self.count = head.commit, range(*head.notes["spills"]), head.notes["count"]
            self._firsts, self._checksums = (array("Q", column.buffers()[1].to_pybytes()) for column in blocks.columns)
            self.filter = known_filter or _new_filter(head.notes["filter_bytes"])
            for start in range(0, 0 if known_filter else self.filter.size, _FILTER_PART_BYTES):
                (part,) = reader.batches(next(frames), bool)["filter"]
                pa.output_stream(memoryview(self.filter)[start:]).write(part[0].buffers()[1][: len(part)])

    def _around(self, lowest: int, end: int) -> pa.Buffer:
        first, last = max(bisect_left(self._firsts, lowest) - 1, 0), bisect_right(self._firsts, end - 1)
        start, stop = first * _BLOCK_BYTES, min(last * _BLOCK_BYTES, self.count * ENTRY_BYTES)
        entries = os.pread(self._descriptor, stop - start, HEADING_BYTES + start)
        if _block_checksums(entries) != self._checksums[first:last]:
            raise Damaged(self.path, f"the {stop - start} bytes from byte {HEADING_BYTES + start} fail their checksum")
        return pa.py_buffer(entries)


def _block_checksums(entries: bytes | pa.Buffer) -> "array[int]":
    view = memoryview(entries)
    return array("Q", [crc32c(view[start : start + _BLOCK_BYTES]) for start in range(0, len(view), _BLOCK_BYTES)])


def merged(runs: Sequence[Run]) -> Iterator[pa.Buffer]:
    """The entries of some runs, oldest first, as one."""
    step = _HIGH_END // (sum(run.count for run in runs) // _MERGE_STEP_ENTRIES + 1) + 1
    for lowest in range(0, _HIGH_END, step):
        parts = [run.between(lowest, lowest + step) for run in runs]
        while len(parts) > 1:
            parts = [*map(id_entries.merged, parts[::2], parts[1::2]), *parts[len(parts) & ~1 :]]
        yield parts[0]


def write_run(path: Path, log_id: str, commit: int, runs: Sequence[Run], parts: Iterable[pa.Buffer]) -> StoredRun:
    """`parts` are the entries of these runs, merged. `commit` is the last that has put an id in them."""
    is_merge = len(runs) > 1
    bits = _new_filter(id_entries.filter_bytes(sum(run.count for run in runs))) if is_merge else runs[0].filter
    firsts, checksums, size = array("Q"), array("Q"), 0
    with creating(path) as descriptor:
        writer = FrameWriter(descriptor, write_heading(descriptor, log_id))
        for entries in _in_whole_blocks(parts):
            write_all(descriptor, [entries])
            if is_merge:
                id_entries.add_to_filter(bits, entries)
            firsts.extend(_highs(entries)[:: _BLOCK_BYTES // ENTRY_BYTES])
            checksums += _block_checksums(entries)
            size += entries.size
        spills = runs[0].spills.start, runs[-1].spills.stop
        notes = {"spills": spills, "count": size // ENTRY_BYTES, "filter_bytes": bits.size}
        blocks = pa.record_batch({"first": _column(firsts, pa.uint64()), "checksum": _column(checksums, pa.uint64())})
        writer.write(notes, [("blocks", blocks)], commit=commit, synced=commit, is_last=False)
        for start in range(0, bits.size, _FILTER_PART_BYTES):
            part = pa.record_batch({"bits": _column(bits[start : start + _FILTER_PART_BYTES], pa.uint8())})
            writer.write({}, [("filter", part)], commit=commit, synced=commit, is_last=False)
        write_all(descriptor, [_OFFSET.pack(HEADING_BYTES + size)])
    return StoredRun(path, log_id, bits)


def _column(data: "array[int] | pa.Buffer", kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(data), [None, pa.py_buffer(data)])


def _in_whole_blocks(parts: Iterable[pa.Buffer]) -> Iterator[pa.Buffer]:
    """Only the last may end in a short block."""
    left = b""
    for part in parts:
        wanted = min(-len(left) % _BLOCK_BYTES, part.size)
        left, part = left + part.slice(0, wanted).to_pybytes(), part.slice(wanted)
        if len(left) % _BLOCK_BYTES == 0:
            whole = part.size - part.size % _BLOCK_BYTES
            yield from (each for each in (pa.py_buffer(left), part.slice(0, whole)) if each.size)
            left = part.slice(whole).to_pybytes()
    if left:
        yield pa.py_buffer(left)
