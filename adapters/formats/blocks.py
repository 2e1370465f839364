"""What the readers of files share. A file is read a piece at a time, so that memory does not grow with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase

import pyarrow as pa

from postline.adapters.arrivals import Decoded
from postline.adapters.formats.fields import RECORD_BYTES_MAX

BLOCK_BYTES = 1 << 20  # With its fields and columns, a block stays in a core's own cache.
_USUAL_LINE_BYTES_MAX = 4096
_LINE_BYTES_MAX = RECORD_BYTES_MAX + 8  # Room for a byte order mark and a line end.


class FileError(Exception):
    """A file cannot be read as a whole, or only by guessing. The message says why, and what to do."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Chunk:
    """Some of a file's records."""

    decoded: Decoded
    originals: Callable[[pa.Array], pa.Array]  # As in a Part.
    lines: pa.Array  # Where each record starts, from 1. In Parquet, its row.
    original_bytes: int = 0  # As in a Part.


def blocks(file: BufferedIOBase) -> Iterator[tuple[pa.Buffer, bool]]:
    """Blocks of whole lines, each with whether its last was cut short, which leaves it too long for a record."""
    while True:
        buffer = pa.allocate_buffer(BLOCK_BYTES + _USUAL_LINE_BYTES_MAX)
        view = memoryview(buffer).cast("B")
        size = file.readinto(view[:BLOCK_BYTES])
        if not size:
            return
        rest = file.readline(_LINE_BYTES_MAX)
        if len(rest) <= _USUAL_LINE_BYTES_MAX:
            view[size : size + len(rest)] = rest
            yield buffer.slice(0, size + len(rest)), False
            continue
        is_cut = len(rest) == _LINE_BYTES_MAX and not rest.endswith(b"\n")
        yield pa.py_buffer(b"".join([view[:size], rest, b"\n" if is_cut else b""])), is_cut
        while is_cut and (skipped := file.readline(BLOCK_BYTES)) and not skipped.endswith(b"\n"):
            pass
