"""One connection to Redis, on which every step has a deadline and every failure is Unavailable.

Nothing is retried, and nothing reconnects unasked: a new connection would have lost the WATCH that fences a write.
Replies with a part for each record are read as plain bytes, up to the reply to a `mark` that was sent behind them.
"""

import asyncio
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from redis import asyncio as client
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.redis.commands import Command, command
from postline.adapters.tls import Tls

STEP_SECONDS_MAX = 10.0
MULTI, EXEC = command(b"MULTI"), command(b"EXEC")

_COMMANDS_PER_STEP = 16
_URL_FORMS = (
    "This must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], the same with rediss:// for TLS, or unix://PATH. "
    "Percent-encode any / ? # or @ in a password."
)


class _SecureClient(client.Connection):
    def __init__(self, context: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)
        self._context = context

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "ssl": self._context}


class Connection:
    def __init__(self, url: str, tls: Tls | None, login: Mapping[str, str], setting: str = "url") -> None:
        """`login` may have a username and a password, which replace those of the URL."""
        try:
            options: dict[str, Any] = {**_options(url), **login}
            kind = options.pop("connection_class", client.Connection)
            if kind is client.SSLConnection:
                kind, options["context"] = _SecureClient, (tls or Tls()).client_context()
            self._client: client.Connection = kind(**options)
        except (ValueError, TypeError, RedisError):
            raise SettingsError(_URL_FORMS, setting) from None  # The cause may quote a password.
        if tls and kind is not _SecureClient:
            raise SettingsError("With a tls table, this must start with rediss://.", setting)
        self._password: str | None = options.get("password")
        self._path: str | None = options.get("path")
        token = secrets.token_hex(16).encode()
        self.mark, self._marked = command(b"PING", token), b"$%d\r\n%b\r\n" % (len(token), token)

    @property
    def name(self) -> str:
        return f"Redis at {self._path or f'{self._client.host}:{self._client.port}'}"

    async def open(self) -> None:
        await self._disconnect()
        async with self._step():
            await self._client.connect()  # type: ignore[no-untyped-call]
        await self.run(self.mark)  # If it were refused later, a reader would wait for it in vain.

    async def close(self) -> None:
        await self._disconnect()

    async def _disconnect(self) -> None:
        with suppress(RedisError, OSError):
            await self._client.disconnect(nowait=True)

    async def run(self, *commands: Command) -> list[Any]:
        """Send the commands without waiting in between, and give a reply for each. An error among them fails."""
        await self.send(*commands)
        return await self.replies(len(commands))

    async def send(self, *commands: Command) -> None:
        for first in range(0, len(commands), _COMMANDS_PER_STEP):
            if not self._client.is_connected:
                raise Unavailable(f"{self.name} is not connected.")
            pieces: list[Any] = [piece for each in commands[first : first + _COMMANDS_PER_STEP] for piece in each]
            async with self._step():
                await self._client.send_packed_command(pieces, check_health=False)

    async def replies(self, count: int, *, with_errors: bool = False) -> list[Any]:
        replies = []
        async with self._step():
            for _ in range(count):
                try:
                    replies.append(await self._client.read_response())
                except ResponseError as error:
                    if not with_errors:
                        raise
                    replies.append(error)
        return replies

    async def until_mark(self) -> bytes:
        """The bytes before the next mark's reply. No parsed reply may come first, since a parser reads ahead."""
        reader: Any = self._client._reader
        pieces: list[bytes] = []
        async with self._step() as deadline:
            while True:
                try:
                    pieces.append((await reader.readuntil(self._marked))[: -len(self._marked)])
                    return b"".join(pieces)
                except asyncio.LimitOverrunError as full:
                    pieces.append(await reader.readexactly(full.consumed))
                    deadline.reschedule(asyncio.get_running_loop().time() + STEP_SECONDS_MAX)

    async def refusal(self, replies: bytes) -> Unavailable:
        """For the first error among some replies that were read as bytes."""
        await self.close()
        found = re.search(rb"(?m)^-(.*)\r$", replies)
        said = found[1].decode(errors="replace") if found else "its reply is malformed"
        return Unavailable(f"{self.name} {self._explain(OutOfMemoryError() if said[:3] == 'OOM' else Exception(said))}")

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(STEP_SECONDS_MAX) as deadline:
                yield deadline
        except (RedisError, OSError, EOFError) as error:
            await self.close()
            raise Unavailable(f"{self.name} {self._explain(error)}") from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {STEP_SECONDS_MAX:g} seconds."
        if isinstance(error, EOFError):
            return "closed the connection."
        if isinstance(error, OutOfMemoryError):
            return "is out of memory. Raise its maxmemory, publish less to it, or give its streams a maxlen."
        return f"failed: {str(error).replace(self._password, '***') if self._password else error}"


async def survey(connection: Connection, key: bytes) -> dict[bytes, Any] | None:
    """What XINFO says of a stream, which is nothing if the key is missing. None if it holds something else."""
    await connection.send(command(b"XINFO", b"STREAM", key))
    (reply,) = await connection.replies(1, with_errors=True)
    return stream_info(connection, reply)


def stream_info(connection: Connection, reply: list[Any] | Exception) -> dict[bytes, Any] | None:
    if not isinstance(reply, Exception):
        return dict(zip(reply[::2], reply[1::2], strict=True))
    if str(reply).startswith("WRONGTYPE"):
        return None
    if "no such key" not in str(reply):
        raise Unavailable(f"{connection.name} failed: {reply}")
    return {}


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
