"""Kafka's four codecs. Batches are decompressed one after another into an arena, each within a bound."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import cramjam
import pyarrow as pa

BATCH_BYTES_MAX = 64 << 20  # Decompressed.
PLAIN, GZIP, SNAPPY, LZ4, ZSTD = range(5)

_LZ4_MAGIC, _LZ4_END = b"\x04\x22\x4d\x18", bytes(4)
_LZ4_HEADER = _LZ4_MAGIC + b"\x60\x40\x82"  # Independent blocks of 64 KiB, as Java needs, and no checksums.
_LZ4_BLOCK_BYTES, _LZ4_STORED, _LZ4_RATIO_MAX = 1 << 16, 1 << 31, 255
# One block for a whole batch is one call, and one wait for the GIL. A reader sets aside as much as the header names.
_LZ4_HEADERS = {
    _LZ4_BLOCK_BYTES: _LZ4_HEADER,
    1 << 18: _LZ4_MAGIC + b"\x60\x50\xfb",
    1 << 20: _LZ4_MAGIC + b"\x60\x60\x51",
}
_LZ4_SIZE, _XERIAL_SIZE = struct.Struct("<I"), struct.Struct(">I")
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\x00", 16
_TOO_LARGE = f"it decompresses to over {BATCH_BYTES_MAX >> 20} MiB"

_lz4_blocks = pa.Codec("lz4_raw")
_lz4_block_into = cramjam.lz4.decompress_block_into


def lz4_frame(data: memoryview) -> bytes:
    """Made from blocks, because Arrow links those of its own frames, and cramjam's frames are slower."""
    block_bytes = next((size for size in _LZ4_HEADERS if size >= len(data)), max(_LZ4_HEADERS))
    pieces: list[bytes | memoryview] = [_LZ4_HEADERS[block_bytes]]
    for start in range(0, len(data), block_bytes):
        plain = data[start : start + block_bytes]
        block = _lz4_blocks.compress(plain)
        if len(block) < len(plain):
            pieces += _LZ4_SIZE.pack(len(block)), block
        else:
            pieces += _LZ4_SIZE.pack(len(plain) | _LZ4_STORED), plain
    return b"".join([*pieces, _LZ4_END])


class Arena:
    """`buffer[:length]` holds what has been added."""

    def __init__(self, capacity: int) -> None:
        self.buffer, self.length = pa.allocate_buffer(capacity), 0
        self._view = memoryview(self.buffer).cast("B")
        self._limit = 0

    def add(self, codec: int, data: memoryview) -> None:
        """Raises ValueError if the data is unreadable or too large."""
        if codec >= len(_READERS):
            raise ValueError(f"it uses the unknown codec {codec}")
        self._limit = self.length + BATCH_BYTES_MAX
        try:
            _READERS[codec](self, data)
        except cramjam.OutputLimitExceededError:
            raise ValueError(_TOO_LARGE) from None
        except (cramjam.DecompressionError, struct.error, IndexError) as error:
            raise ValueError(f"it does not decompress ({error})") from None

    def _room(self, size: int) -> memoryview:
        end = self.length + size
        if end > len(self._view):
            held, self.buffer = self._view[: self.length], pa.allocate_buffer(2 * end)
            self._view = memoryview(self.buffer).cast("B")
            self._view[: self.length] = held
        return self._view[self.length : end]

    def _advance(self, size: int) -> None:
        self.length += size
        if self.length > self._limit:
            raise ValueError(_TOO_LARGE)

    def _plain(self, data: memoryview) -> None:
        self._room(len(data))[:] = data
        self._advance(len(data))

    def _whole(self, data: memoryview, decompress: Callable[..., Any]) -> None:
        self._plain(memoryview(decompress(data, max_output_size=self._limit - self.length)))

    def _snappy(self, data: memoryview) -> None:
        """Java writes blocks in xerial's framing, and librdkafka one bare block."""
        if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
            self._whole(data, cramjam.snappy.decompress_raw)
            return
        at = _XERIAL_HEADER_BYTES
        while at < len(data):
            start, at = at + 4, at + 4 + _XERIAL_SIZE.unpack_from(data, at)[0]
            self._whole(data[start:at], cramjam.snappy.decompress_raw)

    def _lz4(self, data: memoryview) -> None:
        """The frame that clients write is read by blocks: that is twice as fast, and ten times for a small one."""
        if data[: len(_LZ4_HEADER)] != _LZ4_HEADER:
            self._whole(data, cramjam.lz4.decompress)
            return
        at = len(_LZ4_HEADER)
        while size := _LZ4_SIZE.unpack_from(data, at)[0]:
            start, at = at + 4, at + 4 + (size & ~_LZ4_STORED)
            if size & _LZ4_STORED:
                self._plain(data[start:at])
            else:
                room = min(size * _LZ4_RATIO_MAX, _LZ4_BLOCK_BYTES)
                self._advance(_lz4_block_into(data[start:at], self._room(room), room))


_READERS: tuple[Callable[[Arena, memoryview], None], ...] = (
    Arena._plain,
    partial(Arena._whole, decompress=cramjam.gzip.decompress),
    Arena._snappy,
    Arena._lz4,
    partial(Arena._whole, decompress=cramjam.zstd.decompress),
)
