"""The programs that have been applied to a cluster, with their settings. Every shard works its way to the last.

They are kept in shared storage, so that a member whose folder is out of date can still take over a shard.
"""

import asyncio
import logging
import secrets
from dataclasses import replace
from typing import cast

import msgspec

from postline.daemon.cluster.layout import Layout
from postline.daemon.cluster.shared_storage import SharedStorage
from postline.daemon.configuration import Configuration, Home, configured, import_exits
from postline.daemon.errors import UserError
from postline.daemon.history.reviser import History
from postline.daemon.storage.files import FORMAT, check_format
from postline.daemon.surroundings import Signal

APPLIED = "applied.json"
KEPT_MAX = 10
_LOOK_SECONDS = 2.0
_logger = logging.getLogger(__name__)


class Applied(msgspec.Struct, frozen=True):
    id: str  # It is empty for the program with which the cluster began.
    fingerprint: str
    files: dict[str, str]
    history: History | None = None


class _Document(msgspec.Struct):
    programs: list[Applied]
    format: int = FORMAT


def layout_of(configuration: Configuration) -> Layout:
    return cast(Layout, configuration.cluster)


class Programs:
    def __init__(self, own: Configuration, storage: SharedStorage) -> None:
        self.changed = Signal()
        self.home = cast(Home, own.home)
        self._own, self._storage = own, storage
        self._first = Applied("", own.program.fingerprint, dict(layout_of(own).files))
        self._applied = [self._first]
        self._configurations: dict[str, Configuration] = {}
        self._turn = asyncio.Lock()

    @property
    def last(self) -> Applied:
        return self._applied[-1]

    @property
    def layout(self) -> Layout:
        """That of the last."""
        return layout_of(self._configurations[self.last.id])

    async def begin(self) -> None:
        """The settings in this member's folder stand in for those that were applied with the same program."""
        found = await asyncio.to_thread(self._read)
        if not (alike := [each for each in found if each.fingerprint == self._first.fingerprint]):
            raise other_program()
        if alike[-1] is not found[-1]:
            _logger.warning("Another program has been applied since that in %s, so that one runs.", self.home.folder)
        self._configurations[alike[-1].id] = self._own
        await self.refresh()

    async def watch(self) -> None:
        problem = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            try:
                await self.refresh()
                problem = None
            except OSError as error:
                if problem != (problem := str(error)):
                    _logger.warning("Shared storage cannot be read, and will be tried again: %s", error)

    async def refresh(self) -> None:
        async with self._turn:
            await self._use(await asyncio.to_thread(self._read))

    async def add(self, configuration: Configuration, history: History | None) -> Applied:
        files = dict(layout_of(configuration).files)
        applied = Applied(secrets.token_hex(8), configuration.program.fingerprint, files, history)
        self._configurations[applied.id] = configuration
        await self._write([*self._applied[1 - KEPT_MAX :], applied])
        return applied

    async def withdraw(self, applied: Applied) -> None:
        await self._write([each for each in self._applied if each.id != applied.id])

    async def configuration(self, applied: Applied) -> Configuration:
        if applied.id not in self._configurations:
            self._configurations[applied.id] = await asyncio.to_thread(self.configure, applied.files)
        return self._configurations[applied.id]

    def configure(self, files: dict[str, str]) -> Configuration:
        """It blocks, and raises ProgramError or UserError."""
        configuration, own = configured(files, self.home), layout_of(self._own).settings
        new = configuration.cluster and configuration.cluster.settings
        if not new or (new.group, new.count, new.storage) != (own.group, own.count, own.storage):
            raise UserError("A program cannot change a cluster's group, shards or storage. Keep those in [cluster].")
        import_exits(configuration.program)
        return replace(configuration, show_local=self._own.show_local)

    async def running(self, shard: str, fingerprint: str) -> Applied:
        """The last whose phase on a shard is the program that has this fingerprint."""
        for is_fresh in (False, True):
            if is_fresh:
                await self.refresh()
            for applied in reversed(self._applied):
                if layout_of(await self.configuration(applied)).program_of(shard).fingerprint == fingerprint:
                    return applied
        raise other_program()

    async def _write(self, programs: list[Applied]) -> None:
        async with self._turn:
            await asyncio.to_thread(self._storage.write, APPLIED, msgspec.json.encode(_Document(programs)))
            await self._use(programs)

    async def _use(self, programs: list[Applied]) -> None:
        await self.configuration(programs[-1])
        for retired in {each.id for each in self._applied} - {each.id for each in programs}:
            self._configurations.pop(retired, None)
        self._applied = programs
        self.changed.notify()

    def _read(self) -> list[Applied]:
        if (content := self._storage.read(APPLIED)) is None:
            return self._applied
        try:
            document = msgspec.json.decode(content, type=_Document)
        except msgspec.DecodeError as error:
            cure = "Remove it, and start each member from a folder that has the cluster's program."
            raise UserError(f"{APPLIED} in shared storage is damaged: {error}. {cure}") from None
        check_format(self.home.folder / APPLIED, document.format)
        return document.programs


def other_program() -> UserError:
    return UserError(
        "The cluster runs a different program, and this one could give its events other results. Start this member on "
        "the cluster's program. To change that, use: postline apply DIR --url URL"
    )
