"""A worker: the child process that runs DuckDB. Its argument is a limit in MiB, and its input a socket to the daemon.

It confines itself before it imports anything heavy: to a low priority, to the one core that all of a daemon's workers
share, and to its memory. It ends as soon as the daemon's end of the socket closes, however that happens.
"""

import os
import resource
import select
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

_NICENESS = 10
_OWN_MIB = 384  # For Python, the libraries, their threads' stacks, and the chunks of the log.


def _confine(memory_mib: int) -> None:
    os.nice(_NICENESS)
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[os.getppid() % len(cores)]])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The daemon may have a lower limit already.
        resource.setrlimit(resource.RLIMIT_DATA, ((memory_mib + _OWN_MIB) << 20,) * 2)  # DuckDB counts only some.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # If the machine runs out, this goes first.


def _end_with(daemon: socket.socket) -> None:
    hangup = select.poll()
    hangup.register(daemon, select.POLLHUP)
    hangup.poll()
    os._exit(0)


def main() -> None:
    _confine(int(sys.argv[1]))
    daemon = socket.socket(fileno=0)
    threading.Thread(target=_end_with, args=[daemon], daemon=True).start()
    from postline.daemon.query.worker import Conversation

    with suppress(ConnectionError):
        Conversation(daemon.makefile("rwb")).run()
    os._exit(0)


if __name__ == "__main__":
    main()
