"""Reads a program's folder."""

from pathlib import Path

from postline.daemon.errors import UserError
from postline.views.plan.program import Program
from postline.views.sql import compile_program


def load_program(folder: Path) -> Program:
    """Compile the folder's `*.sql`, in name order. Raises ProgramError or UserError."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. A program is a folder of *.sql files: `postline init` writes one.")
    paths = sorted(path for path in folder.glob("*.sql") if path.is_file() and not path.name.startswith("."))
    if not paths:
        raise UserError(f"{folder} holds no *.sql file. `postline init {folder}` writes a small program.")
    return compile_program({str(path): _read(path) for path in paths})


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from None
