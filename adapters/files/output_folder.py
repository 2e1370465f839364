"""The folder that a batch writes to. Its files appear whole, or not at all."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, Self

from postline.adapters.files.names import claim_folder, file_name
from postline.adapters.formats.writers import WRITERS, Writer
from postline.adapters.syncing import sync_folder
from postline.views.plan.types import Column


class OutputFolder:
    """Files are written aside, and moved in by `publish`. Leaving the `with` block before that discards them."""

    def __init__(self, folder: Path, format: str) -> None:
        self._folder, self._format = folder, format
        self._files: dict[str, tuple[BinaryIO, Writer]] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._aside = Path(self._cleanup.enter_context(TemporaryDirectory(dir=self._folder, prefix=".unfinished-")))
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            while self._files:
                self._files.popitem()[1][1].finish()

    def path_of(self, name: str) -> Path:
        return self._folder / f"{file_name(name)}.{self._format}"

    def scratch(self, name: str) -> Path:
        """For a file that is never published."""
        return self._aside / f"{file_name(name)}.scratch"

    def is_claimed(self, name: str) -> bool:
        """Whether a sink keeps an output of this name here."""
        return claim_folder(self._folder, name).exists()

    def create(self, name: str, columns: Sequence[Column]) -> Writer:
        file = self._cleanup.enter_context((self._aside / self.path_of(name).name).open("wb"))
        self._files[name] = file, WRITERS[self._format](columns, file)
        return self._files[name][1]

    def publish(self) -> None:
        files, self._files = self._files, {}
        for file, writer in files.values():
            writer.finish()
            os.fsync(file.fileno())
        for name in files:
            (self._aside / self.path_of(name).name).replace(self.path_of(name))
        sync_folder(self._folder)
