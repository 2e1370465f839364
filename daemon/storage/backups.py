"""A backup is a copy of a data folder at one commit, with a manifest. Only a restore makes it a data folder again."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from postline.daemon.errors import UserError
from postline.daemon.storage.files import Damaged, is_unfinished, make_folder, numbered
from postline.daemon.storage.folder import IDENTITY, locked, read_identity, write_identity
from postline.daemon.storage.frames import HEADING_BYTES
from postline.daemon.storage.manifest import Manifest, check_listed, checksum_of, read_manifest, write_manifest
from postline.daemon.storage.restores import EPOCHS_A_LINEAGE, RESTORES, Record, lineage_of, read_record, write_record
from postline.daemon.storage.segments import SEGMENT, Segments
from postline.daemon.storage.snapshots import Snapshots
from postline.daemon.storage.transfer import HISTORY, Transfer, files_under, read_places

JOBS = "jobs"
_COMPARED_BYTES = 1 << 20


@dataclass(frozen=True)
class Copied:
    commit: int
    copied_bytes: int


def back_up_stopped(folder: Path, target: Path) -> Copied:
    identity = read_identity(folder)
    with locked(folder, f"A service is running on {folder}. Back it up with --url."):
        log = Segments(folder / "log", identity.log_id, Snapshots(folder / "snapshots", identity.log_id).last_commit)
        return back_up(folder, log, read_places(folder), target, lambda: False)


def back_up(
    folder: Path, log: Segments, places: Mapping[str, bytes], target: Path, is_stopping: Callable[[], bool]
) -> Copied:
    """Into an empty folder, or an earlier backup. Nothing may be removed from the log meanwhile."""
    lineage = lineage_of(read_identity(folder).epoch)
    small = {name: (folder / name).read_bytes() for name in (RESTORES, IDENTITY) if (folder / name).exists()}
    with _target(target, folder):
        if (earlier := read_manifest(target)) is None:
            _check_empty(target, "Back up into a new folder, or into an earlier backup.")
            write_manifest(target, earlier := Manifest(log.log_id, lineage))
        if fault := _why_not_continued(earlier, target, log, lineage):
            raise UserError(f"The backup in {target} {fault}. Back up into a new folder.")
        transfer = Transfer(folder, target, log.log_id, is_stopping)
        runs = _read_runs(folder)
        commit = transfer.state(log)
        transfer.places(places)
        _copy_jobs(transfer, folder, runs)
        transfer.small(small)
        kept = {path.relative_to(target).as_posix(): path for path in files_under(target / "log")}
        files: dict[str, int | None] = dict.fromkeys(sorted(transfer.names | kept.keys()))
        for name in (name for name in files if name.startswith(f"{HISTORY}/")):
            files[name] = earlier.files.get(name) or checksum_of(folder / name)
        write_manifest(target, Manifest(log.log_id, lineage, commit, files))
        replaced = (path for each in ("snapshots", "ids", "places") for path in (target / each).glob("*"))
        for path in (*replaced, *files_under(target / JOBS)):
            if path.is_file() and path.relative_to(target).as_posix() not in files:
                path.unlink()
    return Copied(commit, transfer.copied_bytes)


def _read_runs(folder: Path) -> dict[str, bytes]:
    """Before the log is copied, so that no run claims a post which the copy lacks."""
    while True:
        paths = sorted((folder / JOBS).glob("*/*.json"))
        with suppress(FileNotFoundError):
            runs = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
            if paths == sorted((folder / JOBS).glob("*/*.json")):
                return runs


def _copy_jobs(transfer: Transfer, folder: Path, runs: Mapping[str, bytes]) -> None:
    transfer.places(runs)
    for path in (folder / JOBS).glob("*/*.log"):
        with suppress(FileNotFoundError):  # Its run is no longer kept.
            transfer.places({path.relative_to(folder).as_posix(): path.read_bytes()})


def _why_not_continued(earlier: Manifest, target: Path, log: Segments, lineage: int) -> str | None:
    if earlier.log_id != log.log_id:
        return "is of another log"
    if earlier.lineage != lineage:
        return "may hold other commits than this folder, since a restore lies between them"
    if not (copies := numbered(target / "log", SEGMENT)):
        return None
    first, copy = copies.popitem()
    if first < log.first_commit:
        joins = Segments(target / "log", log.log_id, 0).last_commit + 1 == log.first_commit
        return None if joins else f"ends before commit {log.first_commit}, and retention has removed the log between"
    if not (original := log.folder / copy.name).exists() or not _ends_alike(copy, original):
        return "holds commits that this folder does not"
    return None


def _ends_alike(copy: Path, original: Path) -> bool:
    """Two copies of a folder that ran apart differ from there on, if only in their commits' times."""
    start = max(copy.stat().st_size - _COMPARED_BYTES, 0)
    with copy.open("rb") as one, original.open("rb") as other:
        if one.read(HEADING_BYTES) != other.read(HEADING_BYTES):
            return False
        one.seek(start)
        other.seek(start)
        return (end := one.read()) == other.read(len(end))


def restore(backup: Path, folder: Path) -> Copied:
    """The identity is written last, so a restore that is cut short leaves a folder that no service takes."""
    if not backup.is_dir() or (manifest := read_manifest(backup)) is None:
        raise UserError(f"{backup} is not a backup. `postline backup` makes one, also from a copy of a data folder.")
    with locked(backup, f"{backup} is in use by a backup or another restore."), _target(folder, backup):
        _check_empty(folder, "A restore overwrites nothing: move it aside, or name another with --data.")
        listed, identity = check_listed(backup, manifest), read_identity(backup)
        if (log := Segments(backup / "log", identity.log_id, 0)).last_commit < listed:
            raise Damaged(log.folder, f"it ends at commit {log.last_commit}, and the backup is of commit {listed}")
        transfer = Transfer(backup, folder, identity.log_id)
        commit = transfer.state(log)
        transfer.places(read_places(backup))
        _copy_jobs(transfer, backup, _read_runs(backup))
        lineage = lineage_of(identity.epoch)
        write_record(folder, Record(read_record(backup).ancestors | {lineage: commit}))
        identity.epoch = max(int(time.time()), lineage + 1) * EPOCHS_A_LINEAGE
        write_identity(folder, identity)
    return Copied(commit, transfer.copied_bytes)


def allow_resending(folder: Path, sinks: list[str]) -> None:
    read_identity(folder)
    with locked(folder, f"A service is running on {folder}. Stop it first."):
        if not (record := read_record(folder)).ancestors:
            raise UserError(f"{folder} has not been restored.")
        if unknown := [sink for sink in sinks if sink not in record.seen]:
            known = f"Those that did are {', '.join(record.seen)}." if record.seen else "Run the service to find out."
            raise UserError(f"No sink {unknown[0]} is known to have seen more than the backup holds. {known}")
        record.resend = sorted({*record.resend, *sinks})
        write_record(folder, record)


@contextmanager
def _target(target: Path, source: Path) -> Iterator[None]:
    if target.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{target} is within {source}. Name a folder outside it.")
    make_folder(target)
    with locked(target, f"{target} is in use by a service, a backup or a restore."):
        yield


def _check_empty(target: Path, cure: str) -> None:
    if any(path.name != "lost+found" and not is_unfinished(path) for path in target.iterdir()):
        raise UserError(f"{target} is not empty. {cure}")
    target.chmod(0o700)
