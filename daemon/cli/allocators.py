"""Has the allocators hold on to freed memory for a moment, since each batch frees just what the next one takes.

Left alone they give it back to the kernel at once, and faulting it in again takes a twentieth of a busy service's time.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # As in malloc.h.


def keep_freed_memory() -> None:
    """Call it before pyarrow is imported."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # Milliseconds.
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 64 << 20), (_M_TOP_PAD, 16 << 20), (_M_MMAP_THRESHOLD, 32 << 20)):
            ctypes.CDLL(None).mallopt(option, size)
