"""Recovery: restore the latest sound snapshot, then post again what the log holds after it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from postline.daemon.books import Books, Diverged
from postline.daemon.commits import merge_progress
from postline.daemon.errors import UserError
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.id_shelf import IdShelf
from postline.views.events import Posting


@dataclass
class Recovery:
    commit: int = 0
    progress: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshot_commit: int = 0
    snapshot_bytes: int = 0
    replayed_entries: int = 0
    replayed_bytes: int = 0


def recover(
    folder: DataFolder,
    books: Books,
    is_stopping: Callable[[], bool],
    after_commit: Callable[[Recovery, Books, Sequence[Posting]], None] | None = None,
) -> Recovery | None:
    """Bring new books up to the end of the log, unless told to stop first.

    `after_commit` is given what the replay made of each entry of a commit.
    """
    shelves = {name: folder.shelf(name) for name in books.engine.ids}
    books.spills.use(shelves, folder.log_id)
    recovery = _restore(folder, books, shelves)
    for commit, size in folder.log.replay(recovery.commit):
        if is_stopping():
            return None
        try:
            postings = [books.replay(entry) for entry in commit.entries]
        except Diverged as error:
            raise UserError(
                f"Recovery stopped at commit {commit.number}: {error}. Run the release of Postline that wrote it."
            ) from None
        for shelf in shelves.values():
            for run in shelf.unwritten():
                shelf.write(run, commit.number)
        merge_progress(recovery.progress, commit.progress)
        recovery.commit = commit.number
        recovery.replayed_entries += len(commit.entries)
        recovery.replayed_bytes += size
        if after_commit:
            after_commit(recovery, books, postings)
    return recovery


def _restore(folder: DataFolder, books: Books, shelves: Mapping[str, IdShelf]) -> Recovery:
    for snapshot, size in folder.snapshots.newest_first():
        if all(shelves[name].spills >= count for name, count in snapshot.spills.items()):
            books.restore(dict(snapshot.slices))
            recovery = Recovery(snapshot.commit, snapshot_commit=snapshot.commit, snapshot_bytes=size)
            merge_progress(recovery.progress, snapshot.progress)
            return recovery
    return Recovery()
