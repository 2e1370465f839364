"""Recovery: restore the latest sound snapshot, then post again what the log holds after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from postline.daemon.books import Books, Diverged, revisions_in
from postline.daemon.commits import merge_progress
from postline.daemon.errors import UserError
from postline.daemon.history.timeline import Timeline
from postline.daemon.storage.folder import DataFolder
from postline.views.events import Posting


@dataclass
class Recovery:
    commit: int = 0
    progress: dict[str, dict[str, int]] = field(default_factory=dict)
    snapshot_commit: int = 0
    snapshot_bytes: int = 0
    revised_commit: int = 0  # That of the last revision that was done again.
    forgotten_commit: int = 0  # That at which a standby last had the engine forget which rows had changed.
    replayed_entries: int = 0
    replayed_bytes: int = 0

    @property
    def watched_since(self) -> int:
        """The engine knows which rows have changed since this commit."""
        return max(self.snapshot_commit, self.revised_commit, self.forgotten_commit)


def recover(
    folder: DataFolder,
    books: Books,
    is_stopping: Callable[[], bool],
    after_commit: Callable[[Recovery, Books, Sequence[Posting]], None] | None = None,
) -> Recovery | None:
    """Bring new books up to the end of the log, unless told to stop first.

    `after_commit` is given what the replay made of each entry of a commit.
    """
    books.spills.use(folder.shelf, folder.log_id)
    return replay(folder, books, _restore(folder, books), is_stopping, after_commit)


def replay(
    folder: DataFolder,
    books: Books,
    recovery: Recovery,
    is_stopping: Callable[[], bool],
    after_commit: Callable[[Recovery, Books, Sequence[Posting]], None] | None = None,
) -> Recovery | None:
    """As `recover`, for books that have come as far as `recovery` says. That moves on with them."""
    for commit, size in folder.log.replay(recovery.commit):
        if is_stopping():
            return None
        if (revision := commit.entries[0].revision) and revision.kind != "refused":
            from postline.daemon.history.rework import repeat

            repeat(folder, books, revision)
            recovery.revised_commit = commit.number
        try:
            postings = [books.replay(entry) for entry in commit.entries]
        except Diverged as error:
            raise UserError(
                f"Recovery stopped at commit {commit.number}: {error}. Run the release of Postline that wrote it."
            ) from None
        for shelf in books.spills.shelves.values():
            for run in shelf.unwritten():
                shelf.write(run, commit.number)
        merge_progress(recovery.progress, commit.progress)
        recovery.commit = commit.number
        recovery.replayed_entries += len(commit.entries)
        recovery.replayed_bytes += size
        if after_commit:
            after_commit(recovery, books, postings)
    return recovery


def _restore(folder: DataFolder, books: Books) -> Recovery:
    identity = folder.identity
    for snapshot, size in folder.snapshots.newest_first():
        tables = dict(snapshot.slices)
        _become(books, Timeline(identity.sources, revisions_in(tables)), identity.fingerprint)
        if all(books.spills.shelves[name].spills >= count for name, count in snapshot.spills.items()):
            books.restore(tables)
            recovery = Recovery(snapshot.commit, snapshot_commit=snapshot.commit, snapshot_bytes=size)
            merge_progress(recovery.progress, snapshot.progress)
            return recovery
    _become(books, Timeline(identity.sources), identity.fingerprint)
    return Recovery()


def _become(books: Books, timeline: Timeline, first_fingerprint: str) -> None:
    """Give empty books the program that a timeline ends in, which they usually have."""
    books.timeline = timeline
    if timeline.applies or books.program.fingerprint != first_fingerprint:
        program = timeline.program
        if (program.fingerprint, program.inputs) != (books.program.fingerprint, books.program.inputs):
            books.adopt(program, books.workshop.engine(program))
