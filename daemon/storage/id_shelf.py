"""One stream's spilled ids: runs that together hold every spill so far, oldest first.

Like snapshots they follow from the log, and recovery makes again any that are missing. A run is written only once its
commits are durable, or an event that a crash has undone would be taken for a duplicate. Four runs of one size are
merged into one, so they stay few.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from postline.daemon.errors import UserError
from postline.daemon.storage.files import Damaged
from postline.daemon.storage.id_runs import FreshRun, Run, StoredRun, merged, write_run
from postline.views.runtime import id_entries

FAN_IN = 4
SPILLS_A_RUN_MAX = 64  # A merge holds its runs' filters twice, so this bounds its memory.
_logger = logging.getLogger(__name__)


class _Interrupted(Exception):
    pass


def _prefix_of(stream: str) -> str:
    return hashlib.sha256(stream.lower().encode()).hexdigest()[:16]


def stored_spills(folder: Path, stream: str) -> int:
    """How many of a stream's spills, from its first on, the files' names account for."""
    count = 0
    for path in sorted(folder.glob(f"{_prefix_of(stream)}-*.ids")):
        start, stop = map(int, path.stem.split("-")[1:])
        count = max(count, stop) if start <= count else count
    return count


class IdShelf:
    """The engine's thread adds and recalls, one other writes, and a third merges."""

    def __init__(self, folder: Path, log_id: str, stream: str, last_commit: int) -> None:
        self._folder, self._log_id = folder, log_id
        self._prefix = _prefix_of(stream)
        self._changing = threading.Lock()
        self.runs: tuple[Run, ...] = ()
        found = [run for path in folder.glob(f"{self._prefix}-*.ids") if (run := self._open(path))]
        for run in sorted(found, key=lambda run: (run.spills.start, -run.spills.stop)):
            if run.spills.start < self.spills or run.commit > last_commit:
                run.path.unlink()
            elif run.spills.start == self.spills:
                self.runs += (run,)

    def _open(self, path: Path) -> StoredRun | None:
        try:
            return StoredRun(path, self._log_id)
        except Damaged as damage:
            _logger.warning("%s is damaged: %s. Its ids will be taken from the log.", path, damage.how)
            path.replace(path.with_suffix(".damaged"))
            return None

    @property
    def spills(self) -> int:
        return self.runs[-1].spills.stop if self.runs else 0

    @property
    def count(self) -> int:
        return sum(run.count for run in self.runs)

    def add(self, entries: pa.Buffer) -> None:
        run = FreshRun(self.spills, entries)
        with self._changing:
            self.runs += (run,)

    def recall(self, fingerprints: pa.Buffer) -> pa.Array:
        """The latest entry of each that has one."""
        found: dict[bytes, bytes] = {}
        for run in reversed(self.runs):
            for fingerprint in sorted(id_entries.candidates(run.filter, fingerprints) - found.keys()):
                try:
                    if entry := run.find(fingerprint):
                        found[fingerprint] = entry
                except Damaged as damage:
                    raise _set_aside(damage) from None
        return id_entries.as_array(b"".join(found.values()))

    def unwritten(self) -> list[FreshRun]:
        return [run for run in self.runs if isinstance(run, FreshRun)]

    def write(self, run: FreshRun, commit: int) -> None:
        """`commit` must be durable, and no earlier than the spill."""
        self._replace([run], write_run(self._path([run]), self._log_id, commit, [run], [run.entries]))

    def mergeable(self) -> list[StoredRun]:
        stored = [run for run in self.runs if isinstance(run, StoredRun)]
        for start in range(len(stored) - FAN_IN + 1):
            sizes = {len(run.spills) for run in stored[start : start + FAN_IN]}
            if len(sizes) == 1 and FAN_IN * sizes.pop() <= SPILLS_A_RUN_MAX:
                return stored[start : start + FAN_IN]
        return []

    def merge(self, is_stopping: Callable[[], bool]) -> None:
        """Merge all that can be, unless told to stop."""

        def parts(runs: Sequence[Run]) -> Iterator[pa.Buffer]:
            for part in merged(runs):
                if is_stopping():
                    raise _Interrupted
                yield part

        while runs := self.mergeable():
            try:
                self._replace(runs, write_run(self._path(runs), self._log_id, runs[-1].commit, runs, parts(runs)))
            except _Interrupted:
                return
            except Damaged as damage:
                raise _set_aside(damage) from None
            for run in runs:
                run.path.unlink()

    def _path(self, runs: Sequence[Run]) -> Path:
        return self._folder / f"{self._prefix}-{runs[0].spills.start:08d}-{runs[-1].spills.stop:08d}.ids"

    def _replace(self, old: Sequence[Run], new: Run) -> None:
        with self._changing:
            start = self.runs.index(old[0])
            self.runs = (*self.runs[:start], new, *self.runs[start + len(old) :])


def _set_aside(damage: Damaged) -> UserError:
    damage.path.replace(damage.path.with_suffix(".damaged"))
    return UserError(f"Stopped, because {damage.path} is damaged: {damage.how}. Start again to remake it from the log.")
