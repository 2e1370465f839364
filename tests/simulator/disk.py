"""A disk that keeps only what was synced.

Real files stand for the kernel's cache, which outlives a killed process. The calls in `os` that change them are
intercepted, and each sync notes what is then on the disk. A power cut replaces the files by that, mixed at random with
whatever was not synced: any sectors, any length, any names. As on Linux, a sync that fails drops the sectors that it
should have written, though they can still be read, and a later sync succeeds without them.
"""

import errno
import os
import shutil
import stat
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from postline.daemon.history.adjustments import Adjuster
from postline.daemon.storage import log
from tests.simulator.scheduler import Killed

SECTOR_BYTES = 512
_CHANGES = "replace", "rename", "unlink", "mkdir", "rmdir", "link", "truncate", "ftruncate"
_real = SimpleNamespace(**vars(os))


@dataclass
class _Node:
    descriptor: int  # It keeps a file that has lost its name.
    synced: bytes | dict  # A folder's nodes by name.
    dropped: set = field(default_factory=set)

    def cached(self):
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)


def _sector(content, number):
    return content[number * SECTOR_BYTES : (number + 1) * SECTOR_BYTES].ljust(SECTOR_BYTES, b"\0")


def _sectors(start, end):
    return range(start // SECTOR_BYTES, -(-end // SECTOR_BYTES))


def _mixed(old, new, size, is_new):
    return b"".join(_sector(new if is_new(number) else old, number) for number in _sectors(0, size))[:size]


@contextmanager
def _closing_adjusters():
    """A dead process may leave one with a file half made, which the garbage collector would close in a later life."""
    made, make = [], Adjuster.__init__
    try:
        with patch.object(Adjuster, "__init__", lambda new, *rest: make(new, *rest) or made.append(new)):
            yield
    finally:
        for adjuster in made:
            with suppress(Killed):
                adjuster.discard()


class Disk:
    def __init__(self, root, random, tally):
        self.root, self._random, self._tally = root, random, tally
        self._nodes, self._writing = {}, set()
        self.has_failed = False

    @contextmanager
    def mounted(self, scheduler, *, failing_sync=None, full_from=None):
        """For one process. The faults are counted in syncs and in writes."""
        self._scheduler, self._syncs_left, self._writes_left = scheduler, failing_sync, full_from
        self.has_failed = False
        calls = {name: self._stepping(getattr(_real, name)) for name in _CHANGES}
        calls |= {"open": self._open, "close": self._close, "fsync": self._sync, "fdatasync": self._sync}
        calls |= {"write": self._write, "pwrite": self._write, "writev": lambda to, all: self._write(to, b"".join(all))}
        with ExitStack() as stack:
            stack.enter_context(patch.multiple(os, **calls))
            stack.enter_context(patch.object(log, "_sync_data", self._sync))
            stack.enter_context(_closing_adjusters())
            yield
        while self._writing:
            os.close(self._writing.pop())

    def cut_power(self):
        image = self._survivor(self._node(self.root))
        self.close()
        shutil.rmtree(self.root)
        self._lay_out(self.root, image)

    def overwrite(self, path, content):
        """Change a file, or with None remove it, in the cache and on the disk alike."""
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content)
            self._node(path).synced, self._node(path).dropped = content, set()
        self._flush(self._node(path.parent))

    def settle(self):
        """Write back all that the cache holds, as the kernel does in time."""
        for path in [self.root, *self.root.rglob("*")]:
            self._flush(self._node(path))

    @property
    def has_dropped(self):
        """Whether the cache holds bytes that the disk will never have."""
        return any(node.dropped for node in self._nodes.values())

    def close(self):
        while self._nodes:
            os.close(self._nodes.popitem()[1].descriptor)

    def _stepping(self, call):
        def step(*arguments, **options):
            self._scheduler.write()
            return call(*arguments, **options)

        return step

    def _open(self, path, flags, *arguments, **options):
        if flags & os.O_CREAT:
            self._scheduler.write()
        descriptor = _real.open(path, flags, *arguments, **options)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._writing.add(descriptor)
        return descriptor

    def _close(self, descriptor):
        self._writing.discard(descriptor)
        _real.close(descriptor)

    def _write(self, descriptor, data, offset=None):
        self._scheduler.write()
        if self._writes_left is not None and offset is None:
            self._writes_left -= 1
            if self._writes_left < 0:
                self._fail("full disks", errno.ENOSPC)
        if offset is not None:
            written = _real.pwrite(descriptor, data, offset)
        else:
            is_short = self._writes_left == 0 or self._random.random() < 0.05
            is_short &= len(data) > SECTOR_BYTES
            written = _real.write(descriptor, data[: self._random.randrange(1, len(data))] if is_short else data)
            offset = os.lseek(descriptor, 0, os.SEEK_CUR) - written
        self._node(f"/dev/fd/{descriptor}").dropped.difference_update(_sectors(offset, offset + written))
        return written

    def _sync(self, descriptor):
        self._scheduler.write()
        node = self._node(f"/dev/fd/{descriptor}")
        if self._syncs_left is not None:
            self._syncs_left -= 1
        if self._syncs_left == 0:
            if isinstance(node.synced, bytes):
                cached = node.cached()
                node.dropped |= {n for n in _sectors(0, len(cached)) if _sector(cached, n) != _sector(node.synced, n)}
            self._fail("failed syncs", errno.EIO)
        self._flush(node)
        self._scheduler.write()

    def _fail(self, kind, code):
        self._tally[kind] += not self.has_failed
        self.has_failed = True
        raise OSError(code, os.strerror(code))

    def _flush(self, node):
        if isinstance(node.synced, dict):
            node.synced = self._entries(node)
        elif cached := node.cached():
            whole = not node.dropped
            node.synced = cached if whole else _mixed(node.synced, cached, len(cached), lambda n: n not in node.dropped)
        else:
            node.synced = b""

    def _node(self, path, folder=None):
        status = os.stat(path, dir_fd=folder)
        if status.st_ino not in self._nodes:
            nothing = {} if stat.S_ISDIR(status.st_mode) else b""
            self._nodes[status.st_ino] = _Node(_real.open(path, os.O_RDONLY, dir_fd=folder), nothing)
        return self._nodes[status.st_ino]

    def _entries(self, folder):
        return {name: self._node(name, folder.descriptor) for name in os.listdir(folder.descriptor)}  # noqa: PTH208

    def _survivor(self, node):
        random, old = self._random, node.synced
        if isinstance(old, dict):
            new = self._entries(node)
            chosen = {name: random.choice((old, new)).get(name) for name in sorted(old | new)}
            return {name: self._survivor(each) for name, each in chosen.items() if each}
        if (new := node.cached()) == old:
            return old
        self._tally["torn files"] += 1
        size = random.choice((len(old), len(new), len(new), random.randint(*sorted((len(old), len(new))))))
        share = random.choice((0, 0.5, 0.9, 1))
        return _mixed(old, new, size, lambda number: number not in node.dropped and random.random() < share)

    def _lay_out(self, path, image):
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            path.mkdir(mode=0o700)
            for name, each in image.items():
                self._lay_out(path / name, each)
        self._flush(self._node(path))
