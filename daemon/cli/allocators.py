"""One heap, which holds on to some freed memory, since each batch frees just what the next one takes.

Left alone it gives that back at once, and faulting it in again takes a twentieth of a busy service's time.
With a heap for Arrow and one for each thread, each keeps a reserve of its own, and together those take 100 MB.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8  # As in malloc.h.
_OPTIONS = {_M_TRIM_THRESHOLD: 32 << 20, _M_TOP_PAD: 4 << 20, _M_MMAP_THRESHOLD: 8 << 20, _M_ARENA_MAX: 1}


def keep_freed_memory() -> None:
    """Call it before pyarrow is imported."""
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
