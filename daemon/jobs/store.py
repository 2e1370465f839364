"""Where jobs keep their state: documents that are each replaced whole.

JOB/triggers.json    how far its schedule and its files have been served
JOB/RUN.json         a run, written as it starts and ends, and as each of its steps does
JOB/RUN.STEP.log     a command's output, written at most once a second
"""

from pathlib import Path
from typing import Protocol

from postline.daemon.storage.files import creating, is_unfinished, make_folder
from postline.daemon.storage.frames import write_all


class Store(Protocol):
    """Its methods block, and raise OSError. Threads may share it, but only one writes any one document at a time."""

    def names(self, job: str) -> list[str]: ...

    def read(self, job: str, name: str) -> bytes | None: ...

    def write(self, job: str, name: str, content: bytes) -> None:
        """Whole or not at all, and durable when it returns."""

    def remove(self, job: str, name: str) -> None: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self, job: str) -> list[str]:
        return [path.name for path in (self._folder / job).glob("*") if not is_unfinished(path)]

    def read(self, job: str, name: str) -> bytes | None:
        try:
            return (self._folder / job / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, job: str, name: str, content: bytes) -> None:
        make_folder(self._folder / job)
        with creating(self._folder / job / name) as descriptor:
            write_all(descriptor, [content])

    def remove(self, job: str, name: str) -> None:
        (self._folder / job / name).unlink(missing_ok=True)
