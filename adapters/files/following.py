"""Follows a file through its rotations. Each poll reads on in the rotated files, oldest first, and then in the live one.

A line is posted once its line end is there. A last line without one is posted when its file has been rotated and has
settled or, if it is a whole JSON object, as soon as the file has settled.
"""

import fnmatch
import glob
import logging
import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from postline.adapters.arrivals import Arrival, Part
from postline.adapters.files.bookmarks import Bookmarks
from postline.adapters.files.generations import Generation, past_zeros
from postline.adapters.files.names import codec_of, is_unfinished, label
from postline.adapters.files.reading import Reader, content, count_lines, naming, part_of, seekable
from postline.adapters.files.settling import Settling, fingerprint, has_writer
from postline.adapters.formats import RECORD_BYTES_MAX, split_lines
from postline.adapters.formats.blocks import BLOCK_BYTES, FileError

if TYPE_CHECKING:
    from postline.adapters.formats.csv_records import CsvReader

_logger = logging.getLogger(__name__)


class Follower:
    """Its methods block, and raise OSError or FileError."""

    def __init__(self, reader: Reader, path: Path, progress: Mapping[str, int]) -> None:
        self._reader, self._path = reader, path
        self._pattern = reader.settings.rotated or f"{glob.escape(path.name)}[._-][0-9]*"
        self._book = Bookmarks(reader.element, progress)
        self._generations = Generation.all_in(self._book.marks)
        self._settling = Settling()
        self._files: list[BufferedReader] = []  # The live one, after any that were and are not yet read to their end.
        self._refused: set[str] = set()
        self._csv: dict[int, CsvReader] = {}
        self.waiting: list[str] = []
        self.unread_bytes = 0

    def poll(self) -> Generator[Arrival, None, None]:
        with ExitStack() as opened:
            live = self._open_live()
            rotated = self._open_rotated(live, opened)
            versions = {file: _version(os.fstat(file.fileno())) for file in (*rotated, *filter(None, [live]))}
            self._settling.observe(versions.values())
            self.waiting = []
            for file, path in rotated.items():
                yield from self._read_rotated(file, path, versions[file], live)
                if self.waiting and not self._has_settled(versions[file]):
                    return  # Its writer may not have heard of the rotation yet, and its lines come first.
            if live:
                yield from self._read_live(live, versions[live])

    def close(self) -> None:
        while self._files:
            self._files.pop().close()

    def _has_settled(self, version: str) -> bool:
        return self._settling.seconds(version) >= self._reader.settings.settle_seconds

    def _open_live(self) -> BufferedReader | None:
        """It is kept open, so that it can be read to its end even if it is deleted or moved far away."""
        try:
            if not self._files or not os.path.samestat(self._path.stat(), os.fstat(self._files[-1].fileno())):
                self._files.append(self._path.open("rb"))
        except FileNotFoundError:
            return None
        return self._files[-1]

    def _open_rotated(self, live: BufferedReader | None, opened: ExitStack) -> dict[BufferedReader, Path]:
        """Those that may hold unread lines."""
        names = [name for name in os.listdir(self._path.parent) if name != self._path.name]
        rotated = {name for name in fnmatch.filter(names, self._pattern) if not is_unfinished(name[1:])}
        found = dict(self._open_unread(rotated, opened))
        inodes = {_inode(file) for file in (*found, *filter(None, [live]))}
        for file in [file for file in self._files if file is not live]:
            if self._is_passed(os.fstat(file.fileno())):
                self._files.remove(file)
                file.close()
            elif _inode(file) not in inodes:
                found[file] = self._path
        for lost in self._generations:
            if not lost.is_closed and not (live and lost.is_in(live.fileno())):
                if not any(lost.starts(file.fileno()) for file in found):
                    others = self._open_unread({name for name in names if not codec_of(name)} - rotated, opened)
                    found |= {file: path for file, path in others if lost.is_in(file.fileno())}
        return dict(sorted(found.items(), key=lambda each: _age(*each)))

    def _open_unread(self, names: set[str], opened: ExitStack) -> Iterator[tuple[BufferedReader, Path]]:
        for path in (self._path.with_name(name) for name in names):
            if path.is_file() and (fnmatch.fnmatch(path.name, self._pattern) or os.access(path, os.R_OK)):
                with suppress(FileNotFoundError):
                    if not self._is_passed(path.stat()):
                        yield opened.enter_context(path.open("rb")), path

    def _is_passed(self, status: os.stat_result) -> bool:
        return _version(status) in self._book.marks or _version(status) in self._refused

    def _read_rotated(
        self, file: BufferedReader, path: Path, version: str, live: BufferedReader | None
    ) -> Iterator[Arrival]:
        is_finished = self._has_settled(version) and not has_writer(file.fileno())
        if not is_finished:
            self.waiting.append(path.name)
            if codec_of(path.name):
                return
        with ExitStack() as opened:
            try:
                with naming(path):
                    descriptor = opened.enter_context(seekable(content(file, path.name))).fileno()
            except FileError as error:
                self._refused.add(version)
                yield self._book.refusal(label(path), version, error)
                return
            size = os.fstat(descriptor).st_size
            generation = self._generation_of(descriptor, size)
            is_renamed = generation is not None and generation.inode == _inode(file) and not codec_of(path.name)
            if live and not is_renamed and size and _goes_on_in(descriptor, size, live.fileno()):
                self.waiting[:] = [name for name in self.waiting if name != path.name]
                return  # It is a copy, and the truncation is yet to come.
            generation = generation or self._begin(descriptor)
            if size >= generation.offset:
                yield from self._read(generation, descriptor, path, is_finished=is_finished)
            elif is_finished:
                generation.end_at(descriptor, size)
            generation.is_closed = int(is_finished or is_renamed or generation.is_closed)
            if is_finished:
                yield self._book.arrival(None, (generation.marks if generation.head_bytes else {}) | {version: 1})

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

    def _read_live(self, file: BufferedReader, version: str) -> Iterator[Arrival]:
        descriptor, generation = file.fileno(), None
        for each in [each for each in self._generations if not each.is_closed]:
            if each.is_in(descriptor):
                generation = each
            elif self.waiting:
                each.is_closed = 1
            else:
                _logger.warning(
                    "%s was replaced after line %d, and no rotated file holds what it did. Any later lines are lost.",
                    *(label(self._path), each.lines),
                )
                each.is_closed = 1
                yield self._book.arrival(None, each.marks)
        generation = generation or self._begin(descriptor)
        generation.inode = _inode(file)
        yield from self._read(generation, descriptor, self._path, is_finished=False)
        if self.unread_bytes:
            self.waiting.append(self._path.name)
            is_quiet = self._has_settled(version) and version == _version(os.fstat(descriptor))
            last = generation.read_on(descriptor, min(self.unread_bytes, RECORD_BYTES_MAX)) if is_quiet else None
            if last and self._reader.format(self._path) != "csv" and _is_object(last[1]):
                yield from self._post(generation, descriptor, self._path, *last, self.unread_bytes)
                self.waiting.pop()

    def _read(self, generation: Generation, descriptor: int, path: Path, *, is_finished: bool) -> Iterator[Arrival]:
        end, size = os.fstat(descriptor).st_size, BLOCK_BYTES
        self.unread_bytes = max(end - generation.offset, 0)
        while self.unread_bytes and (found := generation.read_on(descriptor, min(size, self.unread_bytes))):
            tail, block = found
            is_last = len(block) == self.unread_bytes
            with naming(path):
                whole = len(block) if is_last and is_finished else self._whole(generation, descriptor, block)
            if whole:
                yield from self._post(generation, descriptor, path, tail, block[:whole], self.unread_bytes)
                size = BLOCK_BYTES
            elif is_last or len(block) < size:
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
            first = os.pread(descriptor, BLOCK_BYTES, generation.start)
            csv = self._reader.csv([])
            csv.read_header(first[: first.rfind(b"\n") + 1] or first)
            self._csv = {generation.number: csv}
        return self._csv[generation.number]

    def _post(
        self, generation: Generation, descriptor: int, path: Path, tail: bytes, block: bytes, unread: int
    ) -> Iterator[Arrival]:
        with naming(path):
            part, lines, first_line = self._decode(generation, descriptor, path, block)
        self.unread_bytes = unread - len(block)
        if not generation.head_bytes:
            if part is None:
                self.unread_bytes = 0
                return
            head = b"\n".join(block.split(b"\n", first_line)[:first_line])
            generation.head_bytes, generation.head = len(head), fingerprint(head)
            self._generations.append(generation)
        generation.advance(tail, block, lines)
        yield self._book.arrival(part, generation.marks, backlog=self.unread_bytes > BLOCK_BYTES)

    def _decode(self, generation: Generation, descriptor: int, path: Path, block: bytes) -> tuple[Part | None, int, int]:
        """A block's records, its line ends, and the line on which the first record starts."""
        if self._reader.format(self._path) == "csv" and block.strip():
            chunk = self._csv_of(generation, descriptor).read_rows(block, generation.lines + 1)
            return chunk and part_of(path, chunk), block.count(b"\n"), chunk.lines[0].as_py() if chunk else 0
        messages, numbers = split_lines(block)
        if not len(messages):
            return None, block.count(b"\n"), 0
        part = self._reader.decode(self._reader.format(self._path), path, messages, numbers, generation.lines)
        return part, count_lines(block, messages, numbers), numbers[0].as_py()


def _inode(file: BufferedReader) -> int:
    return os.fstat(file.fileno()).st_ino % (1 << 63)


def _version(status: os.stat_result) -> str:
    """The mark of a rotated file that has been read to its end. Renaming leaves it the same."""
    return f"done/{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"


def _age(file: BufferedReader, path: Path) -> tuple[int, int]:
    """Where times are equal, .2 is older than .1, and a date is older than the next."""
    digits = re.search(r"\d[\d_-]*(?=\D*$)", path.name.removesuffix(path.suffix) if codec_of(path.name) else path.name)
    number = int(re.sub(r"\D", "", digits[0])) if digits else 0
    return os.fstat(file.fileno()).st_mtime_ns, number if number > 9999 else -number


def _goes_on_in(copy: int, size: int, live: int) -> bool:
    return all(os.pread(copy, n, at) == os.pread(live, n, at) for n in [min(size, 4096)] for at in (0, size - n))


def _is_object(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
