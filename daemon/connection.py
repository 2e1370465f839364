"""Keeps one source or sink connected, and knows how it stands."""

import logging
from collections.abc import Awaitable, Callable
from enum import StrEnum, auto

from postline.adapters.contract import Halted, Unavailable
from postline.daemon.surroundings import Backoff, Signal

_logger = logging.getLogger(__name__)


class State(StrEnum):
    CONNECTING = auto()  # For the first time.
    UP = auto()
    DOWN = auto()
    HALTED = auto()


class Connection:
    def __init__(self, title: str, changed: Signal) -> None:
        self.state = State.CONNECTING
        self.problem: str | None = None
        self.failures = 0
        self.backoff = Backoff()  # The owner resets it when real work succeeds, since connecting proves little.
        self.title = title
        self._changed = changed

    async def maintain(self, serve: Callable[[], Awaitable[None]], close: Callable[[], Awaitable[None]]) -> None:
        """Run `serve`, which connects and works for ever, again after each failure that may pass."""
        while True:
            try:
                await serve()
            except Unavailable as error:
                if str(error) != self.problem:
                    _logger.warning("%s is down, and will be tried again: %s", self.title, error)
                self._fail(State.DOWN, str(error))
            except Halted as error:
                _logger.error("%s has halted: %s", self.title, error)
                self._fail(State.HALTED, str(error))
                return
            finally:
                await close()
            await self.backoff.wait()

    def mark_up(self) -> None:
        _logger.info("%s is connected.", self.title)
        self.state, self.problem = State.UP, None
        self._changed.notify()

    def _fail(self, state: State, problem: str) -> None:
        self.state, self.problem = state, problem
        self.failures += 1
        self._changed.notify()
