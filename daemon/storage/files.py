"""What every file in the data folder has in common: a format version, a private mode and an atomic birth."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from crc32c import crc32c

from postline.adapters.syncing import sync_folder
from postline.daemon.errors import UserError

T = TypeVar("T")
FORMAT = 1
_UNFINISHED = ".unfinished"
_CHECKSUM = "checksum"  # A JSON file may do without it, so that one can be mended by hand.


class Damaged(UserError):
    def __init__(self, path: Path, how: str) -> None:
        super().__init__(f"{path} is damaged: {how}. Replace it with a sound copy, or restore a backup.")
        self.path, self.how = path, how


class _Versioned(msgspec.Struct):
    format: int


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this Postline reads up to {FORMAT}. Run a newer release.")


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_folder(path.parent)


def forget_pages(descriptor: int) -> None:
    """Of a file that is synced and finished. Reusing these pages is cheaper than filling memory with fresh ones."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def unfinished_path(path: Path) -> Path:
    return path.with_name(path.name + _UNFINISHED)


@contextmanager
def creating(path: Path, finish: Callable[[Path], None] | None = None) -> Iterator[int]:
    """A descriptor to write to. The file takes its name, durably, only if the block and then `finish` end well."""
    unfinished = unfinished_path(path)
    descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        yield descriptor
        if finish:
            finish(unfinished)
        os.fsync(descriptor)
        unfinished.replace(path)
        sync_folder(path.parent)
    finally:
        os.close(descriptor)
        unfinished.unlink(missing_ok=True)


def read_json(path: Path, shape: type[T]) -> T:
    content = path.read_bytes()
    try:
        check_format(path, msgspec.json.decode(content, type=_Versioned).format)
        fields = msgspec.json.decode(content)
        if _CHECKSUM in fields and fields.pop(_CHECKSUM) != _checksum(fields):
            raise Damaged(path, "it fails its checksum")
        return msgspec.json.decode(content, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(path, str(error)) from None


def write_json(path: Path, content: msgspec.Struct) -> None:
    """It has a field `format`."""
    fields = msgspec.to_builtins(content, str_keys=True)
    with creating(path) as descriptor, open(descriptor, "wb", closefd=False) as file:
        file.write(msgspec.json.format(msgspec.json.encode(fields | {_CHECKSUM: _checksum(fields)})) + b"\n")


def _checksum(fields: object) -> int:
    return crc32c(msgspec.json.encode(fields))


def numbered(folder: Path, suffix: str) -> dict[int, Path]:
    """The files that are named after a commit, in order."""
    return {int(path.stem): path for path in sorted(folder.glob("[0-9]" * 20 + suffix))}


def numbered_path(folder: Path, commit: int, suffix: str) -> Path:
    return folder / f"{commit:020d}{suffix}"


def is_unfinished(path: Path) -> bool:
    return path.suffix == _UNFINISHED


def remove_unfinished(folder: Path) -> None:
    for path in folder.glob("*" + _UNFINISHED):
        path.unlink()
