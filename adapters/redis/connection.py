"""One connection to Redis, on which every step has a deadline and every failure is Unavailable.

Nothing is retried, and nothing reconnects unasked: a new connection would have lost the WATCH that fences a write.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from redis import asyncio as client
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError, RedisError

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.redis.commands import Command

STEP_SECONDS_MAX = 10.0
_COMMANDS_PER_STEP = 16
_URL_FORMS = (
    "This must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], the same with rediss:// for TLS, or unix://PATH. "
    "Percent-encode any / ? # or @ in a password."
)


class Connection:
    def __init__(self, url: str) -> None:
        try:
            options = _options(url)
            self._client: client.Connection = options.pop("connection_class", client.Connection)(**options)
        except (ValueError, TypeError, RedisError):
            raise SettingsError(_URL_FORMS, "url") from None  # The cause may quote a password.
        self._password: str | None = options.get("password")
        self.name = f"Redis at {options.get('path') or f'{self._client.host}:{self._client.port}'}"

    async def open(self) -> None:
        await self.close()
        async with self._step():
            await self._client.connect()  # type: ignore[no-untyped-call]

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self._client.disconnect(nowait=True)

    async def run(self, *commands: Command) -> list[Any]:
        """Send the commands without waiting in between, and give a reply for each. An error among them fails."""
        for first in range(0, len(commands), _COMMANDS_PER_STEP):
            await self._send(commands[first : first + _COMMANDS_PER_STEP])
        replies = []
        for first in range(0, len(commands), _COMMANDS_PER_STEP):
            async with self._step():
                replies += [await self._client.read_response() for _ in commands[first : first + _COMMANDS_PER_STEP]]
        return replies

    async def _send(self, commands: Sequence[Command]) -> None:
        if not self._client.is_connected:
            raise Unavailable(f"{self.name} is not connected.")
        pieces: list[Any] = [piece for command in commands for piece in command]
        async with self._step():
            await self._client.send_packed_command(pieces, check_health=False)

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(STEP_SECONDS_MAX):
                yield
        except (RedisError, OSError) as error:
            await self.close()
            raise Unavailable(f"{self.name} {self._explain(error)}") from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {STEP_SECONDS_MAX:g} seconds."
        if isinstance(error, OutOfMemoryError):
            return "is out of memory. Raise its maxmemory, or publish fewer windows to it."
        return f"failed: {str(error).replace(self._password, '***') if self._password else error}"


def _options(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    # A stray delimiter in a password would otherwise pass its first half off as the host.
    if parts.scheme != "unix" and (not re.fullmatch(r"/?\d*", parts.path) or "@" in parts.query or parts.fragment):
        raise ValueError("not a Redis URL")
    return dict(parse_url(url)) | {
        "protocol": 2,
        "decode_responses": False,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": None,
        "socket_keepalive": True,
        "driver_info": None,
    }
