"""Holds an adapter's own code to the contract: it ends within a deadline, and fails only as Unavailable or Halted."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from postline.adapters.contract import Halted, Unavailable

T = TypeVar("T")
CALL_SECONDS_MAX = 60.0


async def guarded(subject: str, call: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(CALL_SECONDS_MAX):
            return await call
    except (Unavailable, Halted):
        raise
    except TimeoutError:
        raise Unavailable(f"{subject} did not answer in time.") from None
    except Exception as error:
        raise Unavailable(f"{subject} failed: {type(error).__name__}: {error}") from None
