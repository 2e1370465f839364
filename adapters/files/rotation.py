"""Finds and opens a followed file, and the files that rotation has made of it."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from postline.adapters.files.generations import Generation
from postline.adapters.files.names import codec_of, is_unfinished


@dataclass(frozen=True)
class Opened:
    file: BufferedReader
    path: Path
    status: os.stat_result

    @property
    def descriptor(self) -> int:
        return self.file.fileno()

    @property
    def inode(self) -> int:
        return self.status.st_ino % (1 << 63)

    @property
    def version(self) -> str:
        return _version(self.status)


class Rotation:
    def __init__(self, path: Path, pattern: str | None, is_read: Callable[[str], bool]) -> None:
        """`is_read` is asked of a rotated file's version."""
        self._path, self._is_read = path, is_read
        self._pattern = pattern or f"{glob.escape(path.name)}[._-][0-9]*"
        self._held: list[BufferedReader] = []  # The live file, after any that were live and are not read to their end.

    def live(self) -> Opened | None:
        """It is kept open, so that it can be read to its end even if it is deleted or moved far away."""
        try:
            if not self._held or not os.path.samestat(self._path.stat(), os.fstat(self._held[-1].fileno())):
                self._held.append(self._path.open("rb"))
        except FileNotFoundError:
            return None
        return _opened(self._held[-1], self._path)

    def rotated(self, live: Opened | None, left: Sequence[Generation], closing: ExitStack) -> list[Opened]:
        """Those that may hold unread lines, oldest first. What has `left` the live file is sought under any name."""
        names = [each.name for each in os.scandir(self._path.parent) if each.name != self._path.name]
        usual = {name for name in fnmatch.filter(names, self._pattern) if not is_unfinished("x" + name)}
        found = {each.inode: each for each in self._open(usual, closing)}
        for former in [_opened(file, self._path) for file in self._held]:
            if live and former.file is live.file:
                continue
            if self._is_read(former.version):
                self._held.remove(former.file)
                former.file.close()
            else:
                found.setdefault(former.inode, former)
        if lost := [each for each in left if not any(each.starts(one.descriptor) for one in found.values())]:
            for name in {name for name in names if not codec_of(name)} - usual:
                with ExitStack() as trial, suppress(PermissionError):
                    for other in self._open([name], trial):
                        if any(each.is_in(other.descriptor) for each in lost):
                            found[other.inode] = other
                            closing.push(trial.pop_all())
        return sorted((each for each in found.values() if not live or each.inode != live.inode), key=_age)

    def close(self) -> None:
        while self._held:
            self._held.pop().close()

    def _open(self, names: Iterable[str], closing: ExitStack) -> Iterator[Opened]:
        """A name that has gone fails the poll, since the file may have moved to one that was looked at already."""
        for path in map(self._path.with_name, names):
            if not self._is_read(_version(path.lstat())) and path.is_file() and not path.is_symlink():
                yield _opened(closing.enter_context(path.open("rb")), path)


def _opened(file: BufferedReader, path: Path) -> Opened:
    return Opened(file, path, os.fstat(file.fileno()))


def _version(status: os.stat_result) -> str:
    """Renaming a file leaves it the same."""
    return f"done/{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"


def _age(rotated: Opened) -> tuple[int, int]:
    """Where times are equal, .2 is older than .1, and a date is older than the next."""
    digits = re.search(r"\d[\d_-]*(?=\D*$)", rotated.path.stem if codec_of(rotated.path.name) else rotated.path.name)
    number = int(re.sub(r"\D", "", digits[0])) if digits else 0
    return rotated.status.st_mtime_ns, number if number > 9999 else -number
