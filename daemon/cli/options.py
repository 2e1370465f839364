"""Options that several commands have."""

import argparse
from pathlib import Path

from postline.daemon.errors import UserError


def add_json(parser: argparse.ArgumentParser) -> None:
    """With it, a command prints one JSON object, or one on a line for each row."""
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def existing_data_folder(path: Path) -> Path:
    """Most commands take the program's folder, so that is easily given to --data too."""
    from postline.daemon.storage.folder import IDENTITY, read_identity

    if not (path / IDENTITY).exists() and (path / "data" / IDENTITY).exists():
        raise UserError(f"{path} is not a data folder, but holds one. Give --data {path / 'data'}.")
    read_identity(path)
    return path
