"""Tells a finished file from one that is still being written: it has stopped changing, and no writer has it open."""

import fcntl
import hashlib
import os
import signal
import sys
import time
from collections.abc import Hashable, Iterable
from pathlib import Path


class Settling:
    """Time is measured here, since a file's own times may come from another machine's clock or have been copied."""

    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}

    def observe(self, versions: Iterable[Hashable]) -> None:
        """These are all the versions of files that there are now."""
        now = time.monotonic()
        self._since = {version: self._since.get(version, now) for version in versions}

    def seconds(self, version: Hashable) -> float:
        return time.monotonic() - self._since[version]


def has_writer(descriptor: int) -> bool:
    """Linux grants a read lease only if no process has the file open to write. Elsewhere there is no telling."""
    if sys.platform != "linux":
        return False
    try:
        # A writer that opens the file in this instant raises a signal here, and the usual one would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return not _is_remote(descriptor)
    except OSError:  # It is another user's file, or the file system has no leases.
        pass
    return False


def _is_remote(descriptor: int) -> bool:
    """NFS and SMB refuse a lease in the same words whenever the server has not delegated the file."""
    device = os.fstat(descriptor).st_dev
    with Path("/proc/self/mountinfo").open(errors="replace") as mounts:
        kinds = [
            line.partition(" - ")[2] for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"
        ]
    return any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)


def fingerprint(data: bytes) -> int:
    """A number that fits in a source's progress."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1
