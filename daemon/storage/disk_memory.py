"""Memory that lies in nameless files, so that the kernel can take it back. Nothing in it outlasts the process."""

import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from postline.views.runtime.buffer import Memory

IN_MEMORY_BYTES_MAX = 4 << 20  # Of each buffer.


class DiskMemory(Memory):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptors = weakref.WeakKeyDictionary[mmap.mmap, int]()

    def new(self, size: int) -> mmap.mmap:
        if size <= IN_MEMORY_BYTES_MAX:
            return super().new(size)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            return self._mapped(file.fileno(), size)

    def grown(self, old: mmap.mmap, size: int) -> mmap.mmap:
        if old in self._descriptors:
            return self._mapped(self._descriptors[old], size)
        (larger := self.new(size))[: min(len(old), size)] = old[:size]
        return larger

    def kept(self, table: pa.Table) -> pa.Table:
        """On disk, or where they are if that is full."""
        with suppress(OSError), tempfile.TemporaryFile(dir=self._folder) as file:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            file.flush()
            with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:  # The mapping outlasts its descriptor.
                table = pa.ipc.open_stream(mapped.read_buffer()).read_all()
        return table

    def _mapped(self, descriptor: int, size: int) -> mmap.mmap:
        if hasattr(os, "posix_fallocate"):  # A full disk is then an error now, and not a crash at some later write.
            os.posix_fallocate(descriptor, 0, size)
        else:
            os.ftruncate(descriptor, size)
        memory = mmap.mmap(descriptor, size)
        self._descriptors[memory] = own = os.dup(descriptor)
        weakref.finalize(memory, os.close, own)
        return memory
