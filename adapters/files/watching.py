"""Watches a folder, and posts each finished file once.

A file is known by a digest of its decompressed content, so renaming, copying or compressing it changes nothing.
The marks, which are committed with the records, are:

    rows/DIGEST     how many records of that content have been posted
    done/VERSION    this name, inode, size and time needs no more reading
    content/NAME    the digest of what was last posted under this name
    size/NAME       its length
    whole/NAME      whether all of it was
"""

import fnmatch
import hashlib
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import pyarrow as pa

from postline.adapters.arrivals import Arrival, Decoded, Part
from postline.adapters.files.bookmarks import Bookmarks
from postline.adapters.files.names import is_unfinished, label, natural
from postline.adapters.files.reading import Reader, content, naming
from postline.adapters.files.settings import LINE_FORMATS
from postline.adapters.files.settling import Settling, fingerprint, has_writer
from postline.adapters.formats.blocks import BLOCK_BYTES, FileError

_HELD_BYTES_MAX = 32 << 20  # Of a file whose records are all decoded before the first is posted.
_logger = logging.getLogger(__name__)
_Version = tuple[str, int, int, int, int]


class _Changed(Exception):
    """The file was written to while it was read."""


@dataclass(frozen=True)
class _Survey:
    digest: int
    size: int
    earlier: int | None  # The digest of as much of it as its name held before.
    extends_line: bool  # What follows that much goes on with a line.


class Watcher:
    """Its methods block, and raise OSError."""

    def __init__(self, reader: Reader, folder: Path, progress: Mapping[str, int]) -> None:
        self._reader, self._folder = reader, folder
        self._bookmarks = Bookmarks(reader.element, progress)
        self._settling = Settling()
        self._passed: set[_Version] = set()  # Posted or refused.
        self.waiting: list[str] = []
        self.unread_bytes = 0

    def poll(self) -> Generator[Arrival, None, None]:
        versions = self._list()
        self.waiting, self.unread_bytes = [version[0] for version in versions], sum(each[2] for each in versions)
        # Judged all at once, or a later file would settle, and go first, while an earlier one was being read.
        patience = self._reader.settings.settle_seconds
        for version in [version for version in versions if self._settling.seconds(version) >= patience]:
            with suppress(FileNotFoundError, _Changed):
                yield from self._take(version)
            if version in self._passed:
                self.unread_bytes -= version[2]
        self.waiting = [version[0] for version in versions if version not in self._passed]

    def close(self) -> None:
        """No file is open between polls."""

    def _list(self) -> list[_Version]:
        """The files that are yet to be posted, in the order of their names."""
        pattern, versions = self._reader.settings.pattern, set()
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if not is_unfinished(entry.name) and (not pattern or fnmatch.fnmatch(entry.name, pattern)):
                    with suppress(FileNotFoundError):
                        if entry.is_file():
                            versions.add(_version(entry.name, entry.stat()))
        self._passed &= versions
        self._passed |= {version for version in versions - self._passed if _done(version) in self._bookmarks.marks}
        unposted = sorted(versions - self._passed, key=lambda version: natural(version[0]))
        self._settling.observe(unposted)
        return unposted

    def _take(self, version: _Version) -> Iterator[Arrival]:
        path = self._folder / version[0]
        with path.open("rb") as file:
            if has_writer(file.fileno()):
                return
            try:
                with naming(path):
                    yield from self._post(path, file, version)
            except FileError as error:
                _check(file, version)
                yield self._bookmarks.refusal(label(path), _done(version), error)
        self._passed.add(version)

    def _post(self, path: Path, file: BufferedReader, version: _Version) -> Iterator[Arrival]:
        format, marks, name = self._reader.format(path), self._bookmarks.marks, label(path.name)
        survey = _survey(content(file, path.name), marks.get(f"size/{name}", 0))
        keys, posted = self._posted(survey, name, version)
        begun = {f"content/{name}": survey.digest, f"size/{name}": survey.size, f"whole/{name}": 0}
        notes: list[str] = []

        def read() -> Iterator[Part]:
            notes.clear()
            os.lseek(file.fileno(), 0, os.SEEK_SET)
            with open(file.fileno(), "rb", closefd=False) as again:
                yield from self._reader.parts(path, content(again, path.name), notes)

        parts: Iterable[Part] = read() if survey.size else ()
        if format not in LINE_FORMATS or self._reader.settings.encoding:
            # Its end may show that it cannot be read, and then none of it must be posted.
            parts = _proven(parts) or (read() if survey.size else ())
        rows, held = 0, None
        for part in parts:
            _check(file, version)
            before, rows = rows, rows + part.decoded.records.num_rows
            if rows > posted:
                if held:
                    yield self._bookmarks.arrival(held, begun | dict.fromkeys(keys, before), backlog=True)
                held = _after(part, posted - before) if posted > before else part
        _check(file, version)
        if notes and held:
            _logger.info("%s: %s.", label(path), "; ".join(notes))
        last = begun | {_done(version): 1, f"whole/{name}": 1}
        yield self._bookmarks.arrival(held, dict.fromkeys(keys, max(rows, posted)) | last)

    def _posted(self, survey: _Survey, name: str, version: _Version) -> tuple[list[str], int]:
        """The marks that count a file's records, and how many are posted already."""
        marks, key = self._bookmarks.marks, f"rows/{survey.digest:x}"
        former = marks.get(f"content/{name}")
        if self._reader.element.is_window:
            # Rows that are written anew over others are a change, even if the same ones were posted some time ago.
            written = f"{key}/{version[3]}"
            return [key, written], marks.get(key if former in (None, survey.digest) else written, 0)
        if key not in marks and former is not None and survey.earlier == former:  # It was appended to.
            return [key], max(marks[f"rows/{former:x}"] - (survey.extends_line and marks[f"whole/{name}"]), 0)
        return [key], marks.get(key, 0)


def _version(name: str, status: os.stat_result) -> _Version:
    return name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _done(version: _Version) -> str:
    return f"done/{fingerprint(ascii(version).encode()):x}"


def _check(file: BufferedReader, version: _Version) -> None:
    """To be renamed or deleted while open changes only the last of its times, and does no harm."""
    if _version(version[0], os.fstat(file.fileno()))[:-1] != version[:-1]:
        raise _Changed


def _survey(stream: BufferedReader, former_size: int) -> _Survey:
    digest, size, edge = hashlib.sha256(), 0, b"\n"
    while size < former_size and (block := stream.read(min(BLOCK_BYTES, former_size - size))):
        digest.update(block)
        size, edge = size + len(block), block[-1:]
    earlier = fingerprint(digest.digest()) if size == former_size else None
    extends_line = edge not in b"\r\n" and stream.peek(1)[:1] not in b"\r\n"
    while block := stream.read(BLOCK_BYTES):
        digest.update(block)
        size += len(block)
    return _Survey(fingerprint(digest.digest()), size, earlier, extends_line)


def _proven(parts: Iterable[Part]) -> list[Part] | None:
    """Read to the end. Gives the parts, unless they are too large to hold."""
    held, size = [], 0
    for part in parts:
        size += part.decoded.records.get_total_buffer_size()
        held.append(part)
        if size > _HELD_BYTES_MAX:
            held.clear()
    return held if size <= _HELD_BYTES_MAX else None


def _after(part: Part, rows: int) -> Part:
    """A part less its first rows."""
    import pyarrow.compute as pc

    records, refusals = part.decoded.records, part.decoded.refusals
    refusals = refusals.filter(pc.greater_equal(refusals["row"], rows))
    refusals = refusals.set_column(0, "row", pc.subtract(refusals["row"], rows))
    ignored = part.decoded.ignored_fields * (records.num_rows - rows) // records.num_rows
    return Part(
        Decoded(records.take(pa.arange(rows, records.num_rows)), refusals, ignored),
        lambda later: part.originals(pc.add(later, rows)),
        lambda later: part.positions(pc.add(later, rows)),
    )
