"""Stops intake before the kernel would kill the process for its memory, and lets it go on when there is room.

Only memory that the kernel cannot take back is counted, so not the files that parked events, rejects and old ids lie
in. Sources wait and posts are refused, but passes go on: ticks and operators' interventions need them.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.errors import UserError
from postline.daemon.surroundings import run_on

DEFAULT_SHARE = 0.8  # Of what it may have. The rest is for a table that grows, a snapshot and large reads.
RESUMING_SHARE = 0.95  # Of the limit.
STEP_SECONDS, STOPPED_STEP_SECONDS = 0.05, 0.5
_logger = logging.getLogger(__name__)


def used_bytes(root: Path) -> int | None:
    """None on a system that does not say."""
    return _sum_of(root / "proc/self/status", "RssAnon|RssShmem")


def allowed_bytes(root: Path) -> int | None:
    """The least of the machine's memory and the limits of this process's cgroup and of those above it."""
    limits = [_sum_of(root / "proc/meminfo", "MemTotal")]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # It is not there, or says "max".
            limits.append(int(file.read_text()))
    return min(filter(None, limits), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                folder, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
                own = PurePosixPath(group.lstrip("/"))  # A container may see its own group at the top.
                yield from (root / "sys/fs/cgroup" / folder / each / name for each in (own, *own.parents))


def _sum_of(file: Path, fields: str) -> int | None:
    with suppress(OSError):
        return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+) kB".encode(), file.read_bytes(), re.M))) << 10 or None
    return None


class MemoryLimit:
    def __init__(self, loop: CommitLoop, root: Path = Path("/")) -> None:
        self._loop, self._root = loop, root
        self.used: int | None = None
        self.limit: int | None = None
        self.problem: str | None = None  # Why intake is stopped.

    @asynccontextmanager
    async def enforced(self, setting: int | None) -> AsyncIterator[None]:
        async def watch() -> None:
            while self.used is not None:
                await asyncio.sleep(STOPPED_STEP_SECONDS if self.problem else STEP_SECONDS)
                await self.check(setting)

        await self.check(setting)
        if setting and self.used is None:
            raise UserError("--memory-limit needs Linux, whose /proc tells how much memory is in use.")
        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()

    async def check(self, setting: int | None) -> None:
        self.used = used_bytes(self._root) or self.used  # A read fails while there is no descriptor to spare.
        if self.limit is None or self._is_over():
            allowed = allowed_bytes(self._root)  # A container can be given more while it runs.
            self.limit = setting or (int(DEFAULT_SHARE * allowed) if allowed else self.limit)
        if self._is_over():
            self._loop.hold_sources(True)
            await run_on(self._loop.executors.background, pa.default_memory_pool().release_unused)
            self.used = used_bytes(self._root) or self.used
        if not self._is_over():
            if self.problem:
                _logger.info("Intake goes on, with %s of memory in use.", _spelled(self.used))
            self.problem = None
            self._loop.hold_sources(False)
        elif not self.problem:
            self.problem = self._explained("")
            _, sizes = await self._loop.read(lambda books: books.engine.window_sizes())
            if sizes:
                name, (rows, size) = max(sizes.items(), key=lambda each: each[1][1])
                self.problem = self._explained(f" The largest window is {name}: {rows:,} rows in {_spelled(size)}.")
            _logger.error("%s", self.problem)

    def _is_over(self) -> bool:
        return bool(self.used and self.limit and self.used > self.limit * (RESUMING_SHARE if self.problem else 1))

    def _explained(self, largest: str) -> str:
        return (
            f"Intake is stopped, because {_spelled(self.used)} of memory is in use and the limit is "
            f"{_spelled(self.limit)}.{largest} Give it more memory, or a higher --memory-limit."
        )


def _spelled(size: int | None) -> str:
    return f"{(size or 0) / (1 << 20):,.1f} MiB"
