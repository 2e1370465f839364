"""The files that a job waits for, or is started by. A file counts only once it is finished."""

import fnmatch
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from postline.adapters.files.names import is_unfinished, label, natural
from postline.adapters.files.settling import Settling, fingerprint, has_writer
from postline.adapters.formats.blocks import FileError

GONE_FILES_MAX = 1000


class Version(Struct, frozen=True):
    name: str
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class Seen(Struct, frozen=True):
    version: Version
    digest: int

    def repeats(self, earlier: "Seen") -> bool:
        """The same content under the same name, or renamed. An empty file is a signal, which each touch gives anew."""
        this, that = self.version, earlier.version
        is_untouched = this.modified_ns == that.modified_ns
        if self.digest != earlier.digest:
            return False
        return bool(this.size) or is_untouched if this.name == that.name else this.inode == that.inode and is_untouched


def version_of(path: Path) -> Version:
    status = path.stat()
    return Version(path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def digest_of(path: Path) -> int:
    with path.open("rb") as file:
        return fingerprint(hashlib.file_digest(file, "sha256").digest())


def _is_open_to_write(path: Path) -> bool:
    with path.open("rb") as file:
        return has_writer(file.fileno())


class AwaitedFile:
    def __init__(self, path: Path, settle_seconds: float) -> None:
        self._path, self._settle_seconds, self._settling = path, settle_seconds, Settling()

    def obstacle(self) -> str | None:
        """It blocks, and raises OSError."""
        if not self._path.is_file():
            return f"the file {label(self._path)}, which is not there"
        self._settling.observe([version := version_of(self._path)])
        if self._settling.seconds(version) < self._settle_seconds or _is_open_to_write(self._path):
            return f"the file {label(self._path)}, which may still be being written"
        return None


class Inbox:
    """Its methods block, and raise OSError or FileError."""

    def __init__(self, pattern: Path, settle_seconds: float) -> None:
        self.folder, self._pattern = pattern.parent, pattern.name
        self._settle_seconds, self._settling = settle_seconds, Settling()
        self._names: set[str] = set()

    def next(self, seen: Sequence[Seen]) -> Seen | None:
        """The first finished file, by name, in a version that has not been seen."""
        fresh = sorted(self._list() - {each.version for each in seen}, key=lambda version: natural(version.name))
        self._settling.observe(fresh)
        trouble: OSError | FileError | None = None
        for version in [version for version in fresh if self._settling.seconds(version) >= self._settle_seconds]:
            try:
                if found := self._read(version):
                    return found
            except (OSError, FileError) as error:  # It must not hold up the files after it.
                trouble = error
        if trouble:
            raise trouble
        return None

    def remembered(self, seen: Sequence[Seen]) -> list[Seen]:
        """Of those, oldest first: the last under each name in the folder, and the latest of the rest."""
        present = {each.version.name: each for each in seen if each.version.name in self._names}
        return [*[each for each in seen if present.get(each.version.name) != each][-GONE_FILES_MAX:], *present.values()]

    def _list(self) -> set[Version]:
        versions = set()
        with os.scandir(self.folder) as entries:
            for entry in entries:
                is_meant = entry.name == self._pattern or not is_unfinished(entry.name)
                if is_meant and fnmatch.fnmatch(entry.name, self._pattern) and entry.is_file():
                    with suppress(FileNotFoundError):
                        versions.add(version_of(Path(entry.path)))
        self._names = {version.name for version in versions}
        return versions

    def _read(self, version: Version) -> Seen | None:
        path = self.folder / version.name
        if label(version.name) != version.name:
            raise FileError(f"The name of {label(path)} is not UTF-8. Rename it.")
        with suppress(FileNotFoundError):
            if not _is_open_to_write(path):
                digest = digest_of(path)
                return Seen(version, digest) if version_of(path) == version else None
        return None
