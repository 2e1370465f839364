"""One attempt at a revision: from compiling, through the replay, to an engine that can take the live one's place.

Its methods block, and may be called from any thread, one at a time. Until `finish` it reads only what never changes
of the live engine.
"""

from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from postline.daemon.books import Books
from postline.daemon.errors import UserError
from postline.daemon.history.adjustments import Adjuster, AdjustmentFiles
from postline.daemon.history.differences import Differences
from postline.daemon.history.gates import Gates
from postline.daemon.history.replay import Replay
from postline.daemon.history.revision import NOT_YET, Revision
from postline.daemon.history.scope import Scope
from postline.daemon.storage.folder import DataFolder
from postline.daemon.workshop import HISTORY, Workshop, readable_windows
from postline.views.engine import Engine
from postline.views.succession import CannotCarry, Succession, take_over_inputs


class Rework:
    def __init__(self, folder: DataFolder, books: Books, revision: Revision, workshop: Workshop) -> None:
        """A revision that has a commit is being done again, so its differences are known and are not looked for."""
        self._folder, self._live, self._old = folder, books.engine, books.program
        self._is_repeat = revision.commit != NOT_YET
        self.timeline = books.timeline.then(revision)
        self.program = self.timeline.program if revision.texts else self._old
        self.scope = Scope.of(self._old, self.timeline)
        parking = [name for name in self._live.parking_inputs if revision.texts]
        self._new_engine = partial(workshop.engine, keeps_parked=parking)
        self.differences = Differences()
        self.replay: Replay | None = None
        self.adjuster: Adjuster | None = None
        self.compared: int | None = None  # The commit at which the windows were.
        self._gates = Gates(self._old, ())
        self._successor: tuple[Engine, Succession] | None = None

    def begin(self) -> None:
        if not self.scope.past:
            self._prepare_successor(self._live)
            return
        streams = [] if self._is_repeat else self.scope.streams
        base = self._folder.snapshots.read_latest(self.timeline.can_start_at)
        self.replay = replay = Replay(self.timeline, self._folder.log, base, self._new_engine, streams)
        self._gates = Gates(replay.last_program, self.scope.past if streams else ())
        judged = [name for name in streams if self._gates and self._old.find(name)]
        self.adjuster = Adjuster(AdjustmentFiles(self._folder), self.timeline, streams, replay.commit, judged)

    def advance(self, last: int, has_done_enough: Callable[[], bool] = bool) -> None:
        """Replay up to a commit, or else stop early after a whole one."""
        if self.replay and self.adjuster:
            for replayed in self.replay.advance(last):
                self.adjuster.compare(replayed)
                for name, keys in replayed.posting.deletions.items() if self.compared is not None else ():
                    if before := self._old.find(name):
                        self.differences.note_gone(name, before, keys)
                if replayed.reads[-1].is_last and has_done_enough():
                    break

    def compare(self, commit: int, live_rows: Mapping[str, pa.Table], now_us: int) -> None:
        """`live_rows` are all that each readable window had at a commit, since when the live engine watches them."""
        if self.replay and self.adjuster:
            self.advance(commit)
            self.replay.check()
            engine, self.compared = self.replay.engine, commit
            engine.forget_all_changes()
            for name in readable_windows(self.replay.last_program):
                self.differences.compare_whole(engine, name, self._old.find(name), live_rows.get(name))
            if self.timeline.eras[-1].start == NOT_YET:
                self._prepare_successor(engine)
            self.settle(now_us)

    def settle(self, now_us: int) -> None:
        """Judge and sync what has been replayed, so that little is left for the swap."""
        if self.replay and self.adjuster:
            self.replay.note(self._gates.refusals(self.replay.engine, now_us, self.adjuster))
            self.replay.check()
            self.adjuster.sync()

    def finish(self, last: int, now_us: int) -> Engine:
        """On the live engine's thread, with `last` its commit. That engine is unharmed if this raises UserError."""
        self.advance(last)
        self.settle(now_us)
        if self.replay and self.compared is not None:
            self._compare_since(self.replay.engine, self.compared, last)
        if self.replay and self.timeline.eras[-1].start <= last:
            return self.replay.engine
        engine, succession = self._successor or self._prepare_successor(
            self.replay.engine if self.replay else self._live
        )
        try:
            succession.carry_out()
        except CannotCarry as error:
            raise UserError(str(error)) from None
        for name in () if self._is_repeat else succession.altered.intersection(readable_windows(self.timeline.program)):
            is_old = name in readable_windows(self._old)
            self.differences.compare_whole(
                engine, name, self._old.find(name), self._live.rows(name) if is_old else None
            )
        return engine

    def keep(self, commit: int) -> Revision:
        """The revision as it is to be logged. Its adjustments are then on disk."""
        if self.adjuster:
            self.adjuster.keep()
        return replace(self.timeline.revisions[-1], commit=commit, frames=self.adjuster.frames if self.adjuster else 0)

    def hand_over(self, engine: Engine) -> None:
        """From here on the live engine must not be used."""
        take_over_inputs(engine, self._live)

    def close(self) -> None:
        if self.adjuster:
            self.adjuster.discard()

    def _prepare_successor(self, predecessor: Engine) -> tuple[Engine, Succession]:
        engine = self._new_engine(self.timeline.program, False)
        try:
            self._successor = engine, Succession(engine, predecessor)
        except CannotCarry as error:
            raise UserError(str(error)) from None
        return self._successor

    def _compare_since(self, engine: Engine, compared: int, last: int) -> None:
        windows = [name for name in readable_windows(self._old) if name in readable_windows(engine.program)]
        changes = [(name, self._live.changed_rows(HISTORY, name)) for name in windows]
        changes += [each for commit in self._folder.log.outbound(compared, windows, last) for each in commit.tables]
        for name, rows in changes:
            if rows.num_rows:
                self.differences.compare(engine, name, self._old[name], rows)


def repeat(folder: DataFolder, books: Books, revision: Revision) -> None:
    """Bring books that stand just before a logged revision to where it took them."""
    rework = Rework(folder, books, revision, books.workshop)
    rework.begin()
    rework.hand_over(engine := rework.finish(revision.commit - 1, books.now_us))
    books.adopt(rework.program, engine)
