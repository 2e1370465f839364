"""What a file's name tells, and the names that outputs take."""

import os
import re
from pathlib import Path

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".avro": "avro",
}
CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
# What editors, browsers and programs that copy call a file until it is complete.
_UNFINISHED = re.compile(r"^[._]|^~\$|(~|\.(tmp|temp|part|partial|filepart|crdownload|_copying_))$", re.IGNORECASE)


def codec_of(name: str) -> str | None:
    return CODECS.get(name[name.rfind(".") :].lower())


def format_of(name: str) -> str | None:
    plain = name.rpartition(".")[0] if codec_of(name) else name
    return FORMATS.get(plain[plain.rfind(".") :].lower())


def is_unfinished(name: str) -> bool:
    return _UNFINISHED.search(name) is not None


def natural(name: str) -> list[str]:
    """A sort key that puts part-2 before part-10."""
    return [piece.zfill(32) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def label(path: Path | str) -> str:
    """For messages and positions, which must be text though a name need not be."""
    return os.fsencode(path).decode(errors="replace")


def file_name(output: str) -> str:
    return re.sub(r"[%/\\\0]|^\.", lambda match: f"%{ord(match[0]):02X}", output)


def claim_folder(folder: Path, output: str) -> Path:
    """Where a sink keeps its place and unfinished files. Readers of data sets pass over names that start with a dot."""
    return folder / f".{file_name(output)}.postline"
