"""What a source and a sink must do. Their caller owns commit order, retries and backoff."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.secrets import concealed
from postline.views.plan.types import Column

BATCH_LOG = "batch-"  # How `Writer.log_id` starts, if the writer is a batch and not a service.


class _Reported(Exception):
    """Its words reach the terminal, the log and the status."""

    def __str__(self) -> str:
        return concealed(super().__str__())


class SettingsError(_Reported):
    """An adapter's settings are faulty. `path` leads from the adapter's table to the setting."""

    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path


class Unavailable(_Reported):
    """The other end failed in a way that may pass. Close, wait and connect again."""


class Halted(_Reported):
    """Going on would lose or repeat data. The message tells the operator what to do."""


class Source(Protocol):
    """Every method ends within a deadline or keeps making progress, and fails only as Unavailable or Halted."""

    @property
    def inputs(self) -> Sequence[str]: ...

    async def connect(self, progress: Mapping[str, int]) -> None:
        """Prepare to read on from all the `Arrival.progress` handed over so far, merged."""

    def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        """Read up to where the inputs end now: the windows, and also the streams if so asked."""

    def follow(self) -> AsyncGenerator[Arrival, None]:
        """Read every input, for ever. Little is read ahead, so a slow caller slows the source."""

    def lag(self) -> Mapping[str, int]:
        """By input, the records known to wait at the other end."""

    def behind(self) -> Mapping[str, str]:
        """The partitions, named as in `Part.partitions`, that have records yet to be handed over, and their inputs."""

    async def close(self) -> None:
        """Let go of the connection, in any state. It never fails."""


@dataclass(frozen=True)
class Stamp:
    """An output's place as it was found, with the epoch that wrote it."""

    epoch: int
    commit: int
    is_exact: bool = True  # False if it is kept in the data folder, so that the other end may have had more.
    can_clear: bool = True  # Whether rows of a window that the log knows nothing of can be removed.


def _nothing_lost(_: Mapping[str, Stamp]) -> Mapping[str, int | None]:
    return {}


@dataclass(frozen=True)
class Writer:
    """Who publishes: a log, the count of starts on it (which fences earlier ones), and its last durable commit.

    A restore loses commits that a sink may hold. So before it changes anything, a sink gives `rewind` the stamps of all
    its outputs of this log. That halts, or else names those to take back: a stream with the commit to take as its
    place, and a window with None. Such a window has no place, and its refill must remove every other row. The sink
    stores these together with its new epoch.
    """

    log_id: str
    epoch: int
    commit: int
    places: Path = Path()  # A folder beside the log, for sinks whose other end cannot remember a place.
    rewind: Callable[[Mapping[str, Stamp]], Mapping[str, int | None]] = _nothing_lost


@dataclass(frozen=True)
class Place:
    """An output holds everything up to `commit`. If `partial`, a window's rows may be missing or newer than that."""

    commit: int
    partial: bool = False


@dataclass(frozen=True)
class FormerKeys:
    """Of rows that a window had under an earlier program, whose key was other columns, or none."""

    columns: Sequence[Column]
    keys: pa.Table


@dataclass(frozen=True)
class WindowChange:
    """First remove the `former` and `deleted` keys, then write the `rows`, which include hidden columns."""

    window: str
    deleted: pa.Table
    rows: pa.Table
    refill: bool  # The rows are the whole window.
    former: Sequence[FormerKeys] = ()  # A refill comes with these, or before the window's place moves.


class Sink(Protocol):
    """Remembers its place at its own end. Deadlines and failures are as for a Source."""

    @property
    def outputs(self) -> Sequence[str]: ...

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        """Fence earlier writers, and return the place of each output that holds anything.

        Halts if an output belongs to another log or a later epoch, or is ahead of the writer even after `rewind`.
        """

    async def send(self, stream: str, records: pa.Table) -> None:
        """Add a stream's records to the next publication. Readers do not see them yet. See `adjustments`."""

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        """Show what was sent and these changes at once, and move the named outputs to these commits."""

    async def probe(self) -> None:
        """Called while idle. Fails if the other end is gone or has lost what it was given."""

    async def close(self) -> None:
        """Let go of the connection, in any state, abandoning what is unpublished. It never fails."""


@runtime_checkable
class Trailing(Protocol):
    """A Sink that stores its place some time after it publishes, and would need the log from there after a crash."""

    stored_commit: int


@runtime_checkable
class Preparing(Protocol):
    """A Source or Sink that compiles code as it first connects. That can be done ahead, by any thread."""

    def prepare(self) -> None:
        """It blocks, and does no I/O."""


@dataclass(frozen=True)
class Adapter:
    """One configured connection. Making one does no I/O and compiles nothing."""

    source: Source | None
    sink: Sink | None

    def prepare(self) -> None:
        for end in (self.source, self.sink):
            if isinstance(end, Preparing):
                end.prepare()
