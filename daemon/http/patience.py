"""Work that can take long, and is done only for as long as its caller waits."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from aiohttp import web

T = TypeVar("T")
_CHECK_SECONDS = 0.1


async def while_connected(request: web.Request, work: Awaitable[T]) -> T:
    working = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([working], timeout=_CHECK_SECONDS))[0]:
            if request.transport is None:
                raise ConnectionResetError
        return working.result()
    finally:
        working.cancel()
