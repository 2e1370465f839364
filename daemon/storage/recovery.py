"""Recovery: restore the latest sound snapshot, then post again what the log holds after it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from postline.daemon.books import Books, Diverged
from postline.daemon.commits import merge_progress
from postline.daemon.errors import UserError
from postline.daemon.storage.folder import DataFolder


@dataclass
class Recovery:
    commit: int = 0
    progress: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshot_commit: int = 0
    snapshot_bytes: int = 0
    replayed_entries: int = 0
    replayed_bytes: int = 0


def recover(folder: DataFolder, books: Books, is_stopping: Callable[[], bool]) -> Recovery | None:
    """Bring new books up to the end of the log, unless told to stop first."""
    recovery = _restore(folder, books)
    for commit, size in folder.log.replay(recovery.commit):
        if is_stopping():
            return None
        try:
            for entry in commit.entries:
                books.replay(entry)
        except Diverged as error:
            raise UserError(
                f"Recovery stopped at commit {commit.number}: {error}. Run the release of Postline that wrote it."
            ) from None
        merge_progress(recovery.progress, commit.progress)
        recovery.commit = commit.number
        recovery.replayed_entries += len(commit.entries)
        recovery.replayed_bytes += size
    return recovery


def _restore(folder: DataFolder, books: Books) -> Recovery:
    if (latest := folder.snapshots.latest()) is None:
        return Recovery()
    snapshot, size = latest
    books.restore(snapshot.tables)
    recovery = Recovery(snapshot.commit, snapshot_commit=snapshot.commit, snapshot_bytes=size)
    merge_progress(recovery.progress, snapshot.progress)
    return recovery
