"""Calls to the owner of a shard, whichever member that is. A call waits while the shard changes hands."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from types import UnionType
from typing import TypeVar, cast

import aiohttp
import msgspec
from yarl import URL

from postline.daemon.cluster.membership import Membership
from postline.daemon.cluster.settings import ClusterSettings
from postline.daemon.http.replies import Refusal

T = TypeVar("T")
MEMBER_HEADER = "Postline-Member"  # A call that has it is not passed on again.
NOT_HERE = 421  # The member does not serve that shard now, and has done nothing.
_RESTORING_SECONDS = 20.0  # How long a call waits, beyond the session, for a shard to be served again.
_CONNECTING_SECONDS_MAX, _PAUSE_SECONDS, _GRACE_SECONDS = 3.0, 0.05, 1.0


class Peers:
    def __init__(self, settings: ClusterSettings, membership: Membership, token: str) -> None:
        self._membership, self._patience = membership, settings.session_seconds + _RESTORING_SECONDS
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=settings.member_tls or True),
            headers={"Authorization": f"Bearer {token}", MEMBER_HEADER: "1"},
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECTING_SECONDS_MAX),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self,
        shard: str,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        can_repeat: bool,
        waits: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The owner's response, whatever its status. Raises Refusal if there is none. `path` is percent-encoded."""
        deadline, reason = time.monotonic() + self._patience * waits, "it has no owner yet"
        while True:
            if owner := self._membership.owner_url(shard):
                url, is_answered = URL(f"{owner}/shards/{shard}{path}", encoded=True), False
                try:
                    async with self._while_owner(shard, owner):
                        async with self._session.request(method, url, data=body, headers=headers) as response:
                            if is_answered := response.status != NOT_HERE:
                                yield response
                                return
                    reason = f"{owner} is still taking it over"
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                    reason = f"its owner {owner} cannot be reached"
                except (aiohttp.ClientError, TimeoutError):
                    reason = f"its owner {owner} stopped answering"
                    if is_answered or not can_repeat:
                        raise Refusal(502, f"What became of this on shard {shard} is not known: {reason}.") from None
            if time.monotonic() >= deadline:
                raise Refusal(503, f"Shard {shard} is not being served: {reason}.", {"Retry-After": "5"})
            await asyncio.sleep(_PAUSE_SECONDS)

    async def ask(
        self, shard: str, path: str, body: bytes | None = None, *, can_repeat: bool = True, waits: bool = True
    ) -> bytes:
        """A GET, or with a body a POST. Raises Refusal, also for the owner's own."""
        method = "GET" if body is None else "POST"
        async with self.open(shard, method, path, body, can_repeat=can_repeat, waits=waits) as response:
            await check(response)
            return await response.read()

    async def call(
        self, shard: str, path: str, content: object, shape: type[T] | UnionType, *, can_repeat: bool = True
    ) -> T:
        """One of the calls that only members make, in MessagePack. Its answer has the type `shape`."""
        reply = await self.ask(shard, path, msgspec.msgpack.encode(content), can_repeat=can_repeat)
        return cast(T, msgspec.msgpack.decode(reply, type=shape))

    async def call_each(
        self, shards: Sequence[str], path: str, content: object, shape: type[T] | UnionType
    ) -> dict[str, T]:
        """Their answers, by shard."""
        answers = await together(self.call(shard, path, content, shape) for shard in shards)
        return dict(zip(shards, answers, strict=True))

    @asynccontextmanager
    async def _while_owner(self, shard: str, owner: str) -> AsyncIterator[None]:
        """One that is frozen never answers, and never hangs up."""

        async def watch() -> None:
            await self._membership.changed.until(lambda: self._membership.owner_url(shard) != owner)
            limit.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)

        async with asyncio.timeout(None) as limit:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()


async def check(response: aiohttp.ClientResponse) -> None:
    """Raise a refusal as our own."""
    if response.status != 200:
        message = response.reason or ""
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            message = msgspec.json.decode(await response.read())["error"]
        raise Refusal(response.status, message)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Each runs to its end, and only then is the first failure raised."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if not isinstance(result, BaseException)]
