"""How far a stream has been read: an entry's id, and how many entries had been added up to it.

Redis counts the entries ever added to a stream. What that count has over those read and those that remain was lost.
"""

import logging
from collections.abc import Mapping
from typing import Any

from postline.adapters.contract import Halted
from postline.adapters.redis.entries_in import NO_ID, Entries, read_id
from postline.adapters.redis.settings import Input
from postline.views.plan.program import Element

_FETCH_ENTRIES_FIRST = 64  # Before their size is known.

_logger = logging.getLogger(__name__)


class Cursor:
    def __init__(self, element: Element, settings: Input) -> None:
        self.element, self.settings, self.key = element, settings, settings.stream.encode()
        self.position, self.end = NO_ID, NO_ID  # The last entry handed over, and the last known to have been added.
        self.lag, self.fetch_entries = 0, _FETCH_ENTRIES_FIRST
        self._passed: int | None = None  # The entries added up to the position.
        self._progress_keys = [f"{settings.stream} ({what})" for what in ("time", "sequence", "count")]

    def resume(self, progress: Mapping[str, int]) -> None:
        milliseconds, sequence, self._passed = (progress.get(key) for key in self._progress_keys)
        self.position = milliseconds or 0, sequence or 0

    @property
    def progress(self) -> dict[str, int]:
        return dict(zip(self._progress_keys, (*self.position, self._passed or 0), strict=True))

    def account(self, info: Mapping[bytes, Any] | None, where: str, remaining: int | None) -> None:
        """Compare with XINFO. `remaining` is the count of entries after the position, if it is known."""
        where = f"The stream {self.settings.stream} in {where}"
        if info is None or (info and b"entries-added" not in info):
            raise Halted(f"{where} is another kind of key, or that server is older than Redis 7.")
        added, length = info.get(b"entries-added", 0), info.get(b"length", 0)
        self.end = read_id(info.get(b"last-generated-id", b"0-0"))
        if not length or read_id(info[b"first-entry"][0]) > self.position:
            remaining = length
        if self._passed is None:
            self._passed = added - length
        if remaining is not None:
            self._judge_loss(added - remaining - self._passed, where)
            self._passed = added - remaining
        self.lag = max(added - self._passed, 0)

    def _judge_loss(self, lost: int, where: str) -> None:
        after = "{}-{}".format(*self.position)
        if lost < 0 and self.end < self.position:
            _logger.warning("%s now ends before %s, which was read: it was deleted, or rolled back.", where, after)
        if lost <= 0:
            return
        what = f"{where} lost {lost:,} entries unread: they were trimmed or deleted, or had ids not after {after}."
        if self.settings.removed == "halt":
            raise Halted(f'{what} Add them again if you can. To go on without them, set removed = "skip".')
        _logger.warning("%s", what)

    def advance(self, entries: Entries) -> None:
        self.position, self._passed = entries.id_of(-1), (self._passed or 0) + len(entries)
        self.lag = max(self.lag - len(entries), 0)
