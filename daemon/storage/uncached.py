"""Long writes that go past the page cache. Copying a busy log into it takes a tenth of a service's CPU time.

Only whole blocks go that way, so the ends of a write, and all of a short one, are written as usual. So is everything
on a file system that refuses. Either way nothing is durable before a sync.
"""

import errno
import fcntl
import os
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from postline.daemon.storage.frames import write_all
from postline.views.runtime.buffer import Memory

LONG_BYTES_MIN = 256 << 10
_BLOCK_BYTES, _STEP_BYTES = 4 << 10, 2 << 20
_DIRECT = getattr(os, "O_DIRECT", 0)


class UncachedWriter:
    """One thread at a time may use it, for any file."""

    def __init__(self) -> None:
        self._is_refused = not _DIRECT

    @cached_property
    def _stage(self) -> memoryview:
        """It is aligned to a page, as the kernel demands."""
        return memoryview(Memory().new(_STEP_BYTES))

    def write(self, descriptor: int, offset: int, buffers: Sequence[bytes | memoryview | pa.Buffer]) -> None:
        """`offset` is where the descriptor is about to write."""
        if self._is_refused or sum(map(len, buffers)) < LONG_BYTES_MIN:
            write_all(descriptor, buffers)
            return
        stage, start = self._stage, offset % _BLOCK_BYTES
        end = start
        for buffer in buffers:
            rest = memoryview(buffer).cast("B")
            while rest:
                taken = min(len(rest), len(stage) - end)
                stage[end : end + taken], rest, end = rest[:taken], rest[taken:], end + taken
                if end == len(stage):
                    self._write_staged(descriptor, start, end)
                    start = end = 0
        self._write_staged(descriptor, start, end)

    def _write_staged(self, descriptor: int, start: int, end: int) -> None:
        first = min(start + -start % _BLOCK_BYTES, end)
        stop = max(end - end % _BLOCK_BYTES, first)
        write_all(descriptor, [self._stage[start:first]])
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | _DIRECT)
            first += os.writev(descriptor, [self._stage[first:stop]])
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._is_refused = True
        finally:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
        write_all(descriptor, [self._stage[first:end]])
