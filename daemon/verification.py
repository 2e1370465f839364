"""Verification: every checksum, and then a recovery from the start of the log that is compared with what is stored.

It takes no lock and writes nothing. Beside a service, a file that goes meanwhile is passed over.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import cast

import pyarrow as pa

from postline.adapters.ordering import in_order
from postline.adapters.rejects import REJECTS
from postline.daemon.books import Books
from postline.daemon.errors import UserError
from postline.daemon.service import new_books
from postline.daemon.storage import entries
from postline.daemon.storage.checksums import RUN, SNAPSHOT, check_file, check_runs_exist
from postline.daemon.storage.files import Damaged, numbered
from postline.daemon.storage.folder import DataFolder, Identity, read_identity
from postline.daemon.storage.id_shelf import IdShelf
from postline.daemon.storage.log import SegmentLog
from postline.daemon.storage.manifest import check_listed, read_manifest
from postline.daemon.storage.recovery import Recovery, recover
from postline.daemon.storage.restores import read_record
from postline.daemon.storage.segments import Segments
from postline.daemon.storage.snapshots import Snapshot, Snapshots
from postline.views.events import Posting
from postline.views.operators.state import is_guide
from postline.views.plan.program import Program
from postline.views.sql.versions import Version

_SPILLS_WITHOUT_END = 1 << 62


class Differs(UserError):
    """What is stored is not what a replay gives."""


@dataclass
class Verified:
    first_commit: int
    last_commit: int
    replayed_after: int = 0
    snapshots: int = 0  # Those that were compared.
    files: int = 0


def verify(path: Path) -> Verified:
    """Raises a UserError that names the first fault."""
    identity, manifest = read_identity(path), read_manifest(path)
    read_record(path)
    listed = check_listed(path, manifest) if manifest else 0
    snapshots = numbered(path / "snapshots", SNAPSHOT)  # Before the log is opened, so that none is ahead of it.
    log = Segments(path / "log", identity.log_id, max([listed, *snapshots]))
    verified = Verified(log.first_commit, log.last_commit, files=_check_files(path, log))
    store = _Oldest(path / "snapshots", identity.log_id)
    if log.start > 1:
        store.base = next((file for commit, file in snapshots.items() if commit >= log.start - 1), None)
        if store.base is None:
            raise Damaged(path / "snapshots", f"the log begins at commit {log.start}, and no snapshot leads into it")
        check_runs_exist(store.base, identity.log_id, path / "ids")
        verified.replayed_after = int(store.base.stem)
    folder = _Unchanged(identity.log_id, identity.epoch, cast(SegmentLog, log), store, path)
    comparison = _Comparison(log, store, snapshots, verified)
    recover(folder, new_books(_program_of(identity, path), {}), lambda: False, comparison.after_commit)
    return verified


def _check_files(path: Path, log: Segments) -> int:
    files = {log.folder}
    for reader, frame in log.frames(log.start - 1):
        reader.verify(frame)
        files.add(reader.path)
    for file in sorted([*path.glob(f"snapshots/*{SNAPSHOT}"), *path.glob(f"ids/*{RUN}")]):
        with suppress(FileNotFoundError):
            check_file(file, log.log_id, file.suffix)
            files.add(file)
    return len(files) - 1


def _program_of(identity: Identity, path: Path) -> Program:
    program = Version(identity.sources).compile()
    if program.fingerprint != identity.fingerprint:
        raise Damaged(path / "identity.json", "its program does not have its fingerprint")
    return program


class _Oldest(Snapshots):
    """Offers recovery no snapshot but the one that stands for the removed log."""

    base: Path | None = None

    def newest_first(self) -> Iterator[tuple[Snapshot, int]]:
        if self.base:
            yield self.read(self.base), 0


class _NoShelf(IdShelf):
    """Claims to have every spill, so that it is given none. The log holds the ids that were recalled."""

    def __init__(self) -> None:
        self.runs = ()

    @property
    def spills(self) -> int:
        return _SPILLS_WITHOUT_END


class _Unchanged(DataFolder):
    def shelf(self, stream: str) -> IdShelf:
        return _NoShelf()


class _Comparison:
    def __init__(self, log: Segments, store: Snapshots, snapshots: Mapping[int, Path], verified: Verified) -> None:
        self._store, self._snapshots, self._verified = store, snapshots, verified
        self._frames = log.frames(verified.replayed_after)

    def after_commit(self, recovery: Recovery, books: Books, postings: Sequence[Posting]) -> None:
        for posting in postings:
            self._compare_outputs(posting)
        if path := self._snapshots.get(recovery.commit):
            with suppress(FileNotFoundError):
                self._compare_snapshot(path, recovery, books)

    def _compare_outputs(self, posting: Posting) -> None:
        reader, frame = next(self._frames)
        if "adjusted" in frame.notes or "revision" in frame.notes:  # These hold differences, which no pass gives.
            return
        unreplayed, _ = entries.outbound_parts(REJECTS.name)  # These are the answers and their evidence, respelled.
        parts = reader.batches(frame, lambda part: not entries.is_replayed(part) and part != unreplayed)
        logged = {part: pa.Table.from_batches(batches) for part, batches in parts.items()}
        for side, (what, tables) in enumerate([("records", posting.streams), ("deletions", posting.deletions)]):
            for name, again in tables.items():
                stored = logged.pop(entries.outbound_parts(name)[side], None)
                if found := _difference(stored, again, is_ordered=tables is posting.streams):
                    raise Differs(f"The {what} of {name} in commit {frame.commit}, in {reader.path}, differ: {found}.")
        for part, stored in logged.items():
            found = _difference(stored, None, is_ordered=True)
            raise Differs(f"The part {part} of commit {frame.commit}, in {reader.path}, differs: {found}.")

    def _compare_snapshot(self, path: Path, recovery: Recovery, books: Books) -> None:
        snapshot = self._store.read(path)
        for what, stored, again in [
            ("commit", snapshot.commit, recovery.commit),
            ("progress", snapshot.progress, recovery.progress),
            ("count of spills", snapshot.spills, books.spills.counts()),
        ]:
            if stored != again:
                raise Differs(f"The {what} in {path} differs: it holds {stored}, and the replay gives {again}.")
        tables, state = dict(snapshot.slices), books.snapshot()
        for name in sorted(tables.keys() | state.keys()):
            if found := _difference(_results(tables.get(name)), _results(state.get(name)), is_ordered=False):
                raise Differs(f"The table {name} in {path} differs: {found}.")
        self._verified.snapshots += 1


def _results(table: pa.Table | None) -> pa.Table | None:
    """Less the guides, which can depend on how commits were cut, or on the snapshot from which a revision began."""
    if table is None:
        return None
    return table.drop_columns([name for name in table.column_names if is_guide(name)])


def _difference(stored: pa.Table | None, again: pa.Table | None, *, is_ordered: bool) -> str | None:
    if stored is not None and again is not None:
        if stored.equals(again):
            return None
        with suppress(pa.ArrowException):  # Not every type can be sorted.
            if not is_ordered and _sorted(stored).equals(_sorted(again)):
                return None
    # Row by row, to name one, and because Arrow takes a NaN to differ from itself.
    if is_ordered:
        pairs = zip_longest(_rows(stored), _rows(again), fillvalue="no more")
        return next((f"it holds {one}, and the replay gives {other}" for one, other in pairs if one != other), None)
    counts = Counter(_rows(stored))
    counts.subtract(_rows(again))
    for row, count in counts.items():
        if count:
            return f"it holds {row}, and the replay does not" if count > 0 else f"it lacks {row}"
    return None


def _sorted(table: pa.Table) -> pa.Table:
    return in_order(table, [(name, False) for name in table.column_names])


def _rows(table: pa.Table | None) -> Iterator[str]:
    for batch in () if table is None else table.to_batches(1 << 12):
        for row in batch.to_pylist():
            yield "(" + ", ".join(f"{name} = {value!r}" for name, value in row.items()) + ")"
