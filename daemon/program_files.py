"""The files of a program's folder, as text. This imports nothing heavy, so that a client can send them."""

from pathlib import Path

from postline.daemon.errors import UserError

SETTINGS = "postline.toml"
SETTINGS_BYTES_MAX = 64 << 10
_PATTERNS = ("[!.]*.sql", "modules/[!.]*.sql", "rules.py", "rules/[!.]*.py")


def read_views(folder: Path) -> dict[str, str]:
    """By their paths from the folder."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. A program is a folder of *.sql files: `postline init` writes one.")
    if not any(path.is_file() for path in folder.glob(_PATTERNS[0])):
        raise UserError(f"{folder} holds no *.sql file. `postline init {folder}` writes a small program.")
    paths = (path for pattern in _PATTERNS for path in sorted(folder.glob(pattern)) if path.is_file())
    return {str(path.relative_to(folder)): _read(path) for path in paths}


def read_settings(folder: Path) -> str:
    if not (path := folder / SETTINGS).exists():
        return ""
    if path.stat().st_size > SETTINGS_BYTES_MAX:
        raise UserError(f"{path} is longer than the limit of {SETTINGS_BYTES_MAX >> 10} KiB.")
    return _read(path)


def read_all(folder: Path) -> dict[str, str]:
    return read_views(folder) | {SETTINGS: read_settings(folder)}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from None
