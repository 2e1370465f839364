"""`postline init`: write a small program, with a scenario that tests it and records to post to it."""

import argparse
import shlex
from pathlib import Path

from postline.daemon.errors import UserError

_STARTER = Path(__file__).parent / "programs" / "starter"
_SAMPLES = ("accounts.jsonl", "transfers.jsonl")
_FILES = ("views.sql", "postline.toml", "transfers.scenario", *_SAMPLES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to write it")


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    files = {name: (_STARTER / name).read_text(encoding="utf-8") for name in _FILES}
    for path in [*folder.glob("*.sql"), *(folder / name for name in files)]:
        if path.exists() or path.is_symlink():
            raise UserError(f"{path} already exists, so nothing was written. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(text)
    print(f"Wrote {', '.join(files)} in {folder}.\n\nStart it:\n  postline run {shlex.quote(str(folder))}")
    print("Then, in another terminal:")
    for name in _SAMPLES:
        print(f"  postline post {Path(name).stem} {shlex.quote(str(folder / name))}")
    print("  postline view balances")
    print(f"Test it, running or not:\n  postline test {shlex.quote(str(folder))}")
    return 0
