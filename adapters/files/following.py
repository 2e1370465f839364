"""Follows a file through its rotations. Each poll reads on in the rotated files, oldest first, then the live one.

A line is posted once its line end is there. A last line without one is posted when its file has been rotated and has
settled or, if it is a whole JSON object, as soon as the file has settled.
"""

import logging
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from postline.adapters.arrivals import Arrival, Part
from postline.adapters.files.bookmarks import Bookmarks
from postline.adapters.files.generations import Generation, content_mark, is_start_of, past_zeros
from postline.adapters.files.names import codec_of, label
from postline.adapters.files.reading import Reader, content, naming, part_of, seekable
from postline.adapters.files.rotation import Opened, Rotation
from postline.adapters.files.settling import Settling, fingerprint, has_writer
from postline.adapters.formats import RECORD_BYTES_MAX, split_lines
from postline.adapters.formats.blocks import BLOCK_BYTES, FileError
from postline.adapters.formats.lines import count_lines

if TYPE_CHECKING:
    from postline.adapters.formats.csv_records import CsvReader

_HEADER_BYTES_MAX = 1 << 20
_logger = logging.getLogger(__name__)


class Follower:
    """Its methods block, and raise OSError or FileError."""

    def __init__(self, reader: Reader, path: Path, progress: Mapping[str, int]) -> None:
        self._reader, self._path = reader, path
        self._bookmarks = Bookmarks(reader.element, progress)
        self._generations = Generation.all_in(self._bookmarks.marks)
        self._refused: set[str] = set()
        self._rotation = Rotation(path, reader.settings.rotated, self._is_read)
        self._renamed: set[int] = set()  # The generations that this poll has found under other names.
        self._settling = Settling()
        self._csv: dict[int, CsvReader] = {}
        self.waiting: list[str] = []
        self.unread_bytes = 0

    def poll(self) -> Generator[Arrival, None, None]:
        with ExitStack() as closing:
            live = self._rotation.live()
            unclosed = [each for each in self._generations if not each.is_closed]
            left = [each for each in unclosed if not live or not each.is_in(live.descriptor)]
            try:
                rotated = self._rotation.rotated(live, left, closing)
            except FileNotFoundError:
                if not self._path.parent.is_dir():
                    raise
                self.waiting = [self._path.name]
                return  # A rotation is under way.
            self._settling.observe(each.version for each in (*rotated, live) if each)
            self.waiting, self.unread_bytes, self._renamed = [], 0, set()
            for each in rotated:
                has_settled = self._has_settled(each)
                if not (yield from self._read_rotated(each, live, has_settled=has_settled)):
                    self.waiting.append(each.path.name)
                    if not has_settled:
                        return  # Its writer may not have heard of the rotation yet, and its lines come first.
            if live:
                yield from self._read_live(live, left)

    def close(self) -> None:
        self._rotation.close()

    def _is_read(self, version: str) -> bool:
        return version in self._bookmarks.marks or version in self._refused

    def _has_settled(self, file: Opened) -> bool:
        return self._settling.seconds(file.version) >= self._reader.settings.settle_seconds

    def _read_rotated(
        self, rotated: Opened, live: Opened | None, *, has_settled: bool
    ) -> Generator[Arrival, None, bool]:
        """Gives whether later files may be read without waiting for it."""
        is_finished, path = has_settled and not has_writer(rotated.descriptor), rotated.path
        if codec_of(path.name) and not is_finished:
            return False
        with ExitStack() as closing:
            try:
                with naming(path):
                    descriptor = closing.enter_context(seekable(content(rotated.file, path.name))).fileno()
            except FileError as error:
                self._refused.add(rotated.version)
                yield self._bookmarks.refusal(label(path), rotated.version, error)
                return True
            size = os.fstat(descriptor).st_size if codec_of(path.name) else rotated.status.st_size
            done, copy = {rotated.version: 1}, content_mark(descriptor, size)
            known = self._generation_of(descriptor, size)
            is_renamed = known is not None and known.inode == rotated.inode and not codec_of(path.name)
            if copy in self._bookmarks.marks and not known:
                yield self._bookmarks.arrival(None, done)
            elif live and not is_renamed and is_start_of(descriptor, size, live.descriptor):
                # It is a copy, and the truncation is yet to come, if it ever does.
                if is_finished and known and size < known.offset:
                    yield self._bookmarks.arrival(None, done | {copy: 1})
            else:
                generation = known or self._begin(descriptor)
                yield from self._read(generation, descriptor, path, size, is_finished=is_finished)
                if is_renamed:
                    self._renamed.add(generation.number)
                if is_finished:
                    generation.is_closed, generation.inode = 1, rotated.inode if is_renamed else 0
                    done |= {copy: 1} if size < generation.offset else {}
                    yield self._bookmarks.arrival(None, done | (generation.marks if generation.head_bytes else {}))
                return is_finished
        return True

    def _generation_of(self, descriptor: int, size: int) -> Generation | None:
        for generation in sorted(self._generations, key=lambda each: (each.is_closed, -each.number)):
            is_short_copy = size < generation.offset and not generation.is_closed and generation.starts(descriptor)
            if is_short_copy or generation.is_in(descriptor):
                return generation
        return None

    def _begin(self, descriptor: int) -> Generation:
        """It counts as one only from its first record on, since a header is the same in all."""
        start = past_zeros(descriptor)
        self._csv.pop(len(self._generations), None)
        return Generation(len(self._generations), start, start)

    def _read_live(self, live: Opened, left: list[Generation]) -> Iterator[Arrival]:
        """`left` had gone from it before the rotated files were listed."""
        descriptor, generation = live.descriptor, None
        for each in self._generations:
            if each.number in self._renamed:
                continue
            if (not each.is_closed or each.inode == live.inode) and each.is_in(descriptor):
                generation = each
            elif not each.is_closed and each not in left:
                self.waiting.append(self._path.name)
                return  # It was truncated just now, and its copy comes first.
            elif not each.is_closed and not self.waiting:
                message = "%s was replaced after line %d, and no rotated file holds it. Any later lines are lost."
                _logger.warning(message, label(self._path), each.lines)
                each.is_closed, each.inode = 1, 0
                yield self._bookmarks.arrival(None, each.marks)
        generation = generation or self._begin(descriptor)
        generation.is_closed, generation.inode = 0, live.inode
        yield from self._read(generation, descriptor, self._path, live.status.st_size, is_finished=False)
        if self.unread_bytes:
            may_be_whole = self._has_settled(live) and self._reader.format(self._path) != "csv"
            last = generation.read_on(descriptor, self.unread_bytes) if may_be_whole else None
            if last and _is_object(last[1]):
                yield from self._post(generation, descriptor, self._path, *last)
            else:
                self.waiting.append(self._path.name)
                self.unread_bytes = 0  # Half a line is no record, and must hold back no clock.

    def _read(
        self, generation: Generation, descriptor: int, path: Path, end: int, *, is_finished: bool
    ) -> Iterator[Arrival]:
        size, self.unread_bytes = BLOCK_BYTES, max(end - generation.offset, 0)
        while self.unread_bytes and (found := generation.read_on(descriptor, min(size, self.unread_bytes))):
            tail, block = found
            is_last = len(block) == self.unread_bytes
            with naming(path):
                whole = len(block) if is_last and is_finished else self._whole(generation, descriptor, block)
            if whole and (yield from self._post(generation, descriptor, path, tail, block[:whole])):
                size = BLOCK_BYTES
            elif is_last or len(block) < size:
                self.unread_bytes -= whole
                return
            elif size > 4 * RECORD_BYTES_MAX:
                raise FileError(f"{label(path)}:{generation.lines + 1}: no record ends in the next {size >> 20} MiB.")
            else:
                size *= 2

    def _whole(self, generation: Generation, descriptor: int, block: bytes) -> int:
        """How much of a block is whole records."""
        size = block.rfind(b"\n") + 1
        if not size or self._reader.format(self._path) != "csv":
            return size
        return self._csv_of(generation, descriptor).whole_rows(block[:size])

    def _csv_of(self, generation: Generation, descriptor: int) -> "CsvReader":
        if generation.number not in self._csv:
            first = os.pread(descriptor, _HEADER_BYTES_MAX, generation.start)
            csv = self._reader.csv([])
            csv.read_header(first[: first.rfind(b"\n") + 1] or first)
            self._csv = {generation.number: csv}
        return self._csv[generation.number]

    def _post(
        self, generation: Generation, descriptor: int, path: Path, tail: bytes, block: bytes
    ) -> Generator[Arrival, None, bool]:
        """Gives whether the block was taken, which it is not until the generation has a record."""
        with naming(path):
            part, lines, first_line = self._decode(generation, descriptor, path, block)
        if not generation.head_bytes:
            if part is None:
                return False
            head = b"\n".join(block.split(b"\n", first_line)[:first_line])
            generation.head_bytes, generation.head = len(head), fingerprint(head)
            self._generations.append(generation)
        generation.advance(tail, block, lines)
        self.unread_bytes -= len(block)
        yield self._bookmarks.arrival(part, generation.marks, backlog=self.unread_bytes > BLOCK_BYTES)
        return True

    def _decode(
        self, generation: Generation, descriptor: int, path: Path, block: bytes
    ) -> tuple[Part | None, int, int]:
        """A block's records, its line ends, and the line on which the first record starts."""
        if self._reader.format(self._path) == "csv" and block.strip():
            chunk = self._csv_of(generation, descriptor).read_rows(block, generation.lines + 1)
            lines = block.count(b"\n")
            return (part_of(path, chunk), lines, chunk.lines[0].as_py()) if chunk else (None, lines, 0)
        messages, numbers = split_lines(block)
        if not len(messages):
            return None, block.count(b"\n"), 0
        part = self._reader.decode(self._reader.format(self._path), path, messages, numbers, generation.lines)
        return part, count_lines(block, messages, numbers), numbers[0].as_py()


def _is_object(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
