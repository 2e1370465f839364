"""The storage that all members reach: a folder, or whatever else `pyarrow.fs` opens. Its methods block.

applied.json                  the programs that have been applied
jobs/                         as in a data folder
LOG/snapshots, ids, places    as in the data folder of the shard whose log this is
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import fs

from postline.adapters.secrets import concealed
from postline.daemon.errors import UserError
from postline.daemon.storage.files import creating, is_unfinished, make_folder

_PIECE_BYTES = 8 << 20


class SharedStorage:
    """Every failure is an OSError."""

    def __init__(self, uri: str, group: str) -> None:
        try:
            self._files, root = fs.FileSystem.from_uri(uri)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"cluster.storage cannot be opened: {concealed(str(error))}") from None
        self._root = f"{root.rstrip('/')}/{group}"
        self._is_local = isinstance(self._files, fs.LocalFileSystem)

    def prepare(self, *, is_first_start: bool) -> None:
        """Only a member's first start makes the folder. Later, one that is missing has been unmounted or moved."""
        if self._is_local and is_first_start:
            make_folder(Path(self._root))
        self._check()

    def names(self, folder: str) -> list[str]:
        self._check()
        found = self._files.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return sorted(each.base_name for each in found if each.is_file and not is_unfinished(Path(each.base_name)))

    def read(self, name: str) -> bytes | None:
        try:
            with self._files.open_input_stream(f"{self._root}/{name}", compression=None) as file:
                return bytes(file.read())
        except FileNotFoundError:
            self._check()
            return None

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all."""
        with self._creating(name) as file:
            file.write(content)

    def upload(self, source: Path, name: str) -> None:
        """On an object store a failure may leave a part of it, so its reader must be able to tell."""
        with source.open("rb") as file, self._creating(name) as copy:
            shutil.copyfileobj(file, copy, _PIECE_BYTES)

    def download(self, name: str, target: Path) -> None:
        with self._files.open_input_stream(f"{self._root}/{name}", compression=None) as file, _local(target) as copy:
            shutil.copyfileobj(file, copy, _PIECE_BYTES)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{name}")

    def _check(self) -> None:
        """Or it would pass for empty, and what was written meanwhile would be hidden when it came back."""
        if self._is_local and not Path(self._root).is_dir():
            raise OSError(f"{self._root} is missing. Mount it, or if it is lost for good, make that folder.")

    @contextmanager
    def _creating(self, name: str) -> Iterator[IO[bytes]]:
        """Arrow's local files are neither private nor synced, and show before they are whole."""
        path = f"{self._root}/{name}"
        self._check()
        if self._is_local:
            make_folder(Path(path).parent)
        with _local(Path(path)) if self._is_local else self._files.open_output_stream(path, compression=None) as file:
            yield file


@contextmanager
def _local(path: Path) -> Iterator[IO[bytes]]:
    with creating(path) as descriptor, open(descriptor, "wb", closefd=False) as file:
        yield file
