"""The watermark: a commit that is known to have been synced, kept apart from the segments that it vouches for.

It is overwritten after each sync of the log, so it is exact however the process ends. It is itself synced only at
rest, so after a power cut it may be older. It is never ahead.
"""

import logging
import os
import struct
from pathlib import Path

from postline.daemon.storage.files import creating
from postline.daemon.storage.frames import is_sealed, sealed, write_all

WATERMARK = "synced"
_LAYOUT = struct.Struct("<16sQ")
_BYTES = len(sealed(bytes(_LAYOUT.size)))
_READS_MAX = 3  # A read can overlap a live writer's write.
_logger = logging.getLogger(__name__)


def read_watermark(folder: Path, log_id: str) -> int:
    """0 if there is none."""
    if not (path := folder / WATERMARK).exists():
        return 0
    for _ in range(_READS_MAX):
        if is_sealed(data := path.read_bytes(), _BYTES) and data.startswith(bytes.fromhex(log_id)):
            return int(_LAYOUT.unpack_from(data)[1])
    _logger.warning("%s is damaged, so damage to the log's last write would look like an unfinished one.", path)
    return 0


def write_watermark(folder: Path, log_id: str, commit: int) -> None:
    with creating(folder / WATERMARK) as descriptor:
        write_all(descriptor, [_spelled(log_id, commit)])


def move_watermark(descriptor: int, log_id: str, commit: int) -> None:
    os.pwrite(descriptor, _spelled(log_id, commit), 0)


def _spelled(log_id: str, commit: int) -> bytes:
    return sealed(_LAYOUT.pack(bytes.fromhex(log_id), commit))
