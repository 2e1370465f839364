"""What a restored folder knows of the commits that it lost, and what it does about sinks that saw them.

A restore begins a new lineage, which uses the numbers of the lost commits again. An epoch's leading digits name its
lineage: 0 at first, and after a restore the time of it. So a restored folder fences every earlier copy, and the epoch
that is stored with a sink's place tells which commits that place counts, however far this log has grown since.
"""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec

from postline.adapters.contract import Halted, Stamp, Unavailable
from postline.daemon.storage.files import FORMAT, read_json, write_json
from postline.views.plan.program import Program

RESTORES = "restores.json"
EPOCHS_A_LINEAGE = 1_000_000
_logger = logging.getLogger(__name__)


class Record(msgspec.Struct):
    """All but `ancestors` is of the latest restore."""

    ancestors: dict[int, int] = {}  # By earlier lineage, the last of its commits that this log has.
    seen: dict[str, dict[str, str]] = {}  # By sink and output: what it held that the backup lacked.
    resend: list[str] = []  # The sinks that the operator has told to go on.
    format: int = FORMAT

    @property
    def commit(self) -> int:
        return max(self.ancestors.values())


def lineage_of(epoch: int) -> int:
    return epoch // EPOCHS_A_LINEAGE


def read_record(folder: Path) -> Record:
    return read_json(folder / RESTORES, Record) if (folder / RESTORES).exists() else Record()


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RESTORES, record)


class Restores:
    def __init__(self, folder: Path, epoch: int, program: Program) -> None:
        self._program = program
        self._folder, self._lineage, self._record = folder, lineage_of(epoch), read_record(folder)
        self._noting = threading.Lock()

    def rewind(self, sink: str, stamps: Mapping[str, Stamp]) -> dict[str, int | None]:
        """A sink's `Writer.rewind`. What it saw is on disk before it may change anything. Any thread may call it."""
        record, windows = self._record, {each.name for each in self._program.elements if each.is_window}
        if not record.ancestors:
            return {}
        earlier = {name: each for name, each in stamps.items() if lineage_of(each.epoch) < self._lineage}
        if seen := {name: told for name, each in earlier.items() if (told := self._lost(each))}:
            self._note(sink, seen)
            report = f"This data folder was restored at commit {record.commit}."
            report += "".join(f" {name} {told}." for name, told in seen.items())
            if sink not in record.resend and not all(name in windows and stamps[name].can_clear for name in seen):
                raise Halted(
                    f"{report} That cannot be taken back, and going on may repeat it. Restore a later backup. Or "
                    "settle it with the readers, stop the service, and run: "
                    f"postline restore --data {self._folder} --resend {sink}"
                )
            _logger.warning("Sink %s goes on. %s", sink, report)
        # Even a window at a commit that is not lost, since a publication that failed midway leaves later rows.
        return {
            name: None if name in windows else min(each.commit, self._shared(each))
            for name, each in earlier.items()
            if name in windows or name in seen
        }

    def _shared(self, stamp: Stamp) -> int:
        return self._record.ancestors.get(lineage_of(stamp.epoch), self._record.commit)

    def _lost(self, stamp: Stamp) -> str | None:
        if not stamp.is_exact:
            return f"had been sent up to commit {stamp.commit} by the backup's time, and cannot say what it got since"
        if lineage_of(stamp.epoch) not in self._record.ancestors:
            return f"is at commit {stamp.commit} of another restored copy, whose commits may differ from these"
        if stamp.commit > (shared := self._shared(stamp)):
            return f"saw commits {shared + 1} to {stamp.commit}, which the backup lacks"
        return None

    def _note(self, sink: str, seen: Mapping[str, str]) -> None:
        with self._noting:
            self._record.seen.setdefault(sink, {}).update(seen)
            try:
                write_record(self._folder, self._record)
            except OSError as error:
                raise Unavailable(f"What it saw cannot be noted in {self._folder / RESTORES}: {error}.") from None
