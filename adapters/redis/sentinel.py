"""A connection to whichever server the sentinels call a service's master.

A master that is cut off from the sentinels takes writes, and later throws them away. So the question is asked again
all the while, and the connection fails when the answer changes.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.redis.commands import Command, command
from postline.adapters.redis.connection import Connection
from postline.adapters.redis.settings import Settings

ASK_SECONDS = 1.0


def connection_of(given: Settings) -> Connection:
    login = {name: value for name, value in (("username", given.username), ("password", given.password)) if value}
    return _MasterConnection(given, login) if given.sentinels else Connection(given.url, given.tls, login)


class _MasterConnection(Connection):
    def __init__(self, given: Settings, login: Mapping[str, str]) -> None:
        super().__init__(given.url, given.tls, login)
        self._service = unquote(urlsplit(given.url).netloc.rpartition("@")[2])
        if not self._service or ":" in self._service:
            raise SettingsError("With sentinels, this names their service in place of a host and port.", "url")
        self._sentinels = [
            Connection(url, given.tls if url.startswith("rediss:") else None, {}, "sentinels")
            for url in given.sentinels
        ]
        self._answering: Connection | None = None
        self._watching: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self.close()
        self._client.host, self._client.port = address = await self._ask()
        await super().open()
        ((role, *_),) = await self.run(command(b"ROLE"))
        if role != b"master":
            self._sentinels.append(self._sentinels.pop(0))  # That one may be out of date.
            raise Unavailable(f"{self.name} is no longer, or not yet, the master of {self._service}.")
        self._watching = asyncio.create_task(self._watch(address))

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        self._watching = self._answering = None
        for sentinel in self._sentinels:
            await sentinel.close()
        await super().close()

    async def send(self, *commands: Command) -> None:
        if self._watching and self._watching.done():
            raise Unavailable(f"{self.name} has been replaced as the master of {self._service}.")
        await super().send(*commands)

    async def _watch(self, address: tuple[str, int]) -> None:
        """Ends when the master moves. Sentinels that are down are no reason to leave a master that works."""
        while True:
            await asyncio.sleep(ASK_SECONDS)
            with suppress(Unavailable):
                if await self._ask() != address:
                    return

    async def _ask(self) -> tuple[str, int]:
        problems = []
        for sentinel in list(self._sentinels):
            try:
                if sentinel is not self._answering:
                    await sentinel.open()
                (found,) = await sentinel.run(command(b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", self._service.encode()))
                if found:
                    self._answering = sentinel
                    return found[0].decode(), int(found[1])
                problems.append(f"{sentinel.name} does not know it.")
            except Unavailable as error:
                problems.append(str(error))
            self._answering = None
            self._sentinels.append(self._sentinels.pop(0))
        raise Unavailable(f"No sentinel names a master for {self._service}. {' '.join(sorted(problems))}")
