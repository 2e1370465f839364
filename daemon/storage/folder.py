"""A data folder: one log, of one program, written by one process at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from postline.daemon.errors import UserError
from postline.daemon.storage.files import (
    FORMAT,
    Damaged,
    make_folder,
    read_json,
    remove_unfinished,
    sync_folder,
    write_json,
)
from postline.daemon.storage.id_shelf import IdShelf
from postline.daemon.storage.log import SegmentLog, create_segment
from postline.daemon.storage.manifest import MANIFEST
from postline.daemon.storage.snapshots import Snapshots
from postline.views.plan.program import Program

IDENTITY = "identity.json"


class Identity(msgspec.Struct):
    format: int
    log_id: str
    epoch: int  # Counts starts. While it is 0 the folder is still being laid out.
    fingerprint: str
    sources: dict[str, str]


@dataclass(frozen=True)
class DataFolder:
    log_id: str
    epoch: int
    log: SegmentLog
    snapshots: Snapshots
    path: Path

    @property
    def places(self) -> Path:
        return self.path / "places"

    def shelf(self, stream: str) -> IdShelf:
        return IdShelf(self.path / "ids", self.log_id, stream, self.log.last_commit)


@contextmanager
def open_folder(path: Path, program: Program) -> Iterator[DataFolder]:
    """Lock the folder, creating it if need be, and begin a new epoch."""
    make_folder(path)
    if (path / MANIFEST).exists():
        raise UserError(f"{path} is a backup. Make a data folder of it: postline restore {path} --data DIR")
    running = "another Postline is running on it. Stop that one, or give this one its own folder with --data."
    with locked(path, f"The data folder {path} is locked: {running}"):
        identity = _identity(path, program)
        for folder in (path / "log", path / "snapshots", path / "ids", path / "places"):
            make_folder(folder)
            remove_unfinished(folder)
            sync_folder(folder)  # An earlier start may have named a file and then failed to sync.
        if identity.epoch == 0:
            with suppress(PermissionError):  # Then this user did not make the folder.
                sync_folder(path.resolve().parent)
        if identity.epoch == 0 and not any((path / "log").iterdir()):
            create_segment(path / "log", identity.log_id, 1)
        snapshots = Snapshots(path / "snapshots", identity.log_id)
        with closing(SegmentLog(path / "log", identity.log_id, snapshots.last_commit)) as log:
            identity.epoch += 1
            write_identity(path, identity)
            yield DataFolder(identity.log_id, identity.epoch, log, snapshots, path)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """The lock is on the folder itself, so there is no lock file to go stale or be deleted."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(refusal) from None
        yield
    finally:
        os.close(descriptor)


def _identity(path: Path, program: Program) -> Identity:
    file = path / IDENTITY
    if not file.exists():
        if any(path.glob("log/*")) or any(path.glob("snapshots/*")):
            raise Damaged(file, "it is missing, though the folder holds a log")
        home = Path(program.sources[0][0]).parent  # Modules come after the program's own files.
        sources = {str(Path(name).relative_to(home)): text for name, text in program.sources}
        write_identity(path, Identity(FORMAT, os.urandom(16).hex(), 0, program.fingerprint, sources))
    identity = read_identity(path)
    if identity.fingerprint != program.fingerprint:
        raise UserError(
            f"The log in {path} was written by a different program, and this one could give its events other "
            f"results. Go back to that program (its text is in {file}), or start a new log with --data."
        )
    return identity


def read_identity(path: Path) -> Identity:
    if not (path / IDENTITY).exists():
        raise UserError(f"{path} is not a data folder or a finished backup: it has no {IDENTITY}.")
    return read_json(path / IDENTITY, Identity)


def write_identity(path: Path, identity: Identity) -> None:
    write_json(path / IDENTITY, identity)
