"""`backup.json`, which makes a folder a backup and lists its files, so that the loss of any one is noticed."""

from pathlib import Path

import msgspec
from crc32c import crc32c

from postline.daemon.errors import UserError
from postline.daemon.storage.files import FORMAT, Damaged, read_json, write_json

MANIFEST = "backup.json"
_CHUNK_BYTES = 1 << 20


class Manifest(msgspec.Struct):
    log_id: str
    lineage: int
    commit: int | None = None  # None until the first backup into the folder has finished.
    files: dict[str, int | None] = {}  # With a CRC-32C of each file of the history.
    format: int = FORMAT


def read_manifest(folder: Path) -> Manifest | None:
    return read_json(folder / MANIFEST, Manifest) if (folder / MANIFEST).exists() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, manifest)


def check_listed(folder: Path, manifest: Manifest) -> int:
    """Raises unless the backup is finished and has all its files. Returns its commit."""
    if manifest.commit is None:
        raise UserError(f"The backup in {folder} was never finished. Run `postline backup` into it again.")
    for name, checksum in manifest.files.items():
        if not (path := folder / name).is_file():
            raise Damaged(path, "it is missing")
        if checksum is not None and checksum != checksum_of(path):
            raise Damaged(path, "it fails its checksum")
    return manifest.commit


def checksum_of(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = crc32c(chunk, checksum)
    return checksum
