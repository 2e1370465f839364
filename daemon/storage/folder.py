"""A data folder: one log, written by one process at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from postline.adapters.syncing import sync_folder
from postline.daemon.errors import UserError
from postline.daemon.storage.files import (
    FORMAT,
    Damaged,
    make_folder,
    read_json,
    remove_unfinished,
    write_json,
)
from postline.daemon.storage.id_shelf import IdShelf
from postline.daemon.storage.log import SegmentLog, create_segment
from postline.daemon.storage.manifest import MANIFEST
from postline.daemon.storage.snapshots import Snapshots
from postline.views.plan.program import Program
from postline.views.sql.versions import texts_of

IDENTITY = "identity.json"
SHARDS = "shards"  # A member of a cluster keeps a data folder for each shard under this.


class Identity(msgspec.Struct):
    format: int
    log_id: str
    epoch: int  # Counts starts. While it is 0 the folder is still being laid out.
    fingerprint: str  # These two are of the first program. The log has any later ones.
    sources: dict[str, str]
    attempt: tuple[str, str] | None = None  # The fingerprint and the history of the last that was to be applied.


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

    @property
    def identity(self) -> Identity:
        return read_identity(self.path)

    def note_attempt(self, fingerprint: str, history: str) -> None:
        write_identity(self.path, msgspec.structs.replace(self.identity, attempt=(fingerprint, history)))

    def shelf(self, stream: str) -> IdShelf:
        return IdShelf(self.path / "ids", self.log_id, stream, self.log.last_commit)


@contextmanager
def open_folder(path: Path, program: Program | None) -> Iterator[DataFolder]:
    """Lock the folder, creating it if need be, and begin a new epoch. With no program, it must exist."""
    make_folder(path) if program else read_identity(path)
    if (path / MANIFEST).exists():
        raise UserError(f"{path} is a backup. Make a data folder of it: postline restore {path} --data DIR")
    if (path / SHARDS).exists():
        raise UserError(f"{path} is the data folder of a cluster's member. Keep [cluster] in postline.toml.")
    running = "another Postline is running on it. Stop that one, or give this one its own folder with --data."
    with locked(path, f"The data folder {path} is locked: {running}"):
        identity = _identity(path, program) if program else read_identity(path)
        lay_out(path)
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


def lay_out(path: Path) -> None:
    make_folder(path)
    make_private(path)
    for folder in (path / "log", path / "snapshots", path / "ids", path / "history", path / "places"):
        make_folder(folder)
        remove_unfinished(folder)
        sync_folder(folder)  # An earlier start may have named a file and then failed to sync.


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
        write_identity(path, new_identity(program, 0))
    identity = read_identity(path)
    if identity.fingerprint != program.fingerprint and identity.attempt is None:
        raise other_program(path)
    return identity


def new_identity(program: Program, epoch: int) -> Identity:
    return Identity(FORMAT, os.urandom(16).hex(), epoch, program.fingerprint, texts_of(program))


def other_program(path: Path) -> UserError:
    return UserError(
        f"The log in {path} was written by a different program, and this one could give its events other results. "
        f"Go back to that program, or change to this one: postline apply DIR --data {path}"
    )


def make_private(path: Path) -> None:
    """One that a volume's owner shares with us stays as it is, but what we put in it is private all the same."""
    if (found := path.stat()).st_uid == os.geteuid() and found.st_mode & 0o077:
        path.chmod(0o700)


def read_identity(path: Path) -> Identity:
    if not (path / IDENTITY).exists():
        raise UserError(f"{path} is not a data folder or a finished backup: it has no {IDENTITY}.")
    return read_json(path / IDENTITY, Identity)


def write_identity(path: Path, identity: Identity) -> None:
    write_json(path / IDENTITY, identity)
