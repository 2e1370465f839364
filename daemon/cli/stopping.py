"""SIGTERM and Ctrl-C, for the commands that run a service. Either is a clean stop, at any moment."""

import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def exit_at_once_on_signal() -> None:
    """For as long as nothing has been opened."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def run_until_signal(work: Callable[["asyncio.Event"], Awaitable[None]]) -> None:
    """Run `work` on uvloop, and set its event when a signal comes."""
    import asyncio

    import uvloop

    async def main() -> None:
        stop = asyncio.Event()
        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            await work(stop)
        finally:
            for number in _SIGNALS:
                asyncio.get_running_loop().remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)

    uvloop.run(main())
