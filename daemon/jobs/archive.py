"""One job's documents in the store, and the copy of them that is held in memory."""

from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from postline.daemon.errors import UserError
from postline.daemon.jobs.inbox import Seen
from postline.daemon.jobs.runs import Run
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.storage.files import FORMAT

S = TypeVar("S", "Served", Run)
_SERVED = "triggers.json"


class Served(msgspec.Struct):
    """How far the triggers have been served. A run that was stored since this was counts too."""

    lineage: int
    schedule: str = ""  # With its zone. Another begins from now.
    until: float = 0.0
    files: list[Seen] = []
    format: int = FORMAT


class Archive:
    """Its methods raise OSError or UserError."""

    def __init__(self, job: str, place: Workplace) -> None:
        self.runs: dict[int, Run] = {}  # Oldest first.
        self.served = Served(place.lineage)
        self._job, self._place, self._store = job, place, place.store

    async def load(self) -> None:
        self.served, runs = await self._place.do(self._read)
        for run in runs:
            self._hold(run)

    async def store(self, run: Run) -> None:
        await self._write(run.name, run)
        self._hold(run)

    async def note(self, **changes: object) -> None:
        await self._write(_SERVED, served := msgspec.structs.replace(self.served, **changes))
        self.served = served

    async def thin(self, kept: int, but: Run) -> None:
        with suppress(OSError):  # The next run tries again.
            for run in [run for run in [*self.runs.values()][:-kept] if run is not but]:
                await self.note()  # Which may be all that then remembers its trigger.
                await self._place.do(partial(self._remove, run))
                del self.runs[run.report.run]

    async def log(self, run: Run, step: str) -> bytes:
        return await self._place.do(partial(self._store.read, self._job, run.log_name(step))) or b""

    def _hold(self, run: Run) -> None:
        self.runs[run.report.run] = run
        self.served.until = max(self.served.until, run.due or 0)
        if run.file and run.file not in self.served.files:
            self.served.files.append(run.file)

    async def _write(self, name: str, document: Served | Run) -> None:
        await self._place.do(partial(self._store.write, self._job, name, msgspec.json.encode(document)))

    def _remove(self, run: Run) -> None:
        """Its logs first, so that none is left without a run."""
        names = (name for name in self._store.names(self._job) if name.startswith(f"{run.report.run}."))
        for name in sorted(names, key=lambda name: name == run.name):
            self._store.remove(self._job, name)

    def _read(self) -> tuple[Served, list[Run]]:
        names = self._store.names(self._job)
        numbers = sorted(int(stem) for name in names if (stem := name.removesuffix(".json")).isdecimal())
        served = self._decoded(_SERVED, Served) if _SERVED in names else self.served
        return served, [self._decoded(f"{number}.json", Run) for number in numbers]

    def _decoded(self, name: str, shape: type[S]) -> S:
        try:
            document = msgspec.json.decode(self._store.read(self._job, name) or b"", type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"jobs/{self._job}/{name} is damaged: {error}.") from None
        if document.format > FORMAT:
            raise UserError(f"jobs/{self._job}/{name} was written by a newer release.")
        return document
