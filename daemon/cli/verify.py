"""`postline verify`: check a data folder or a backup, and compare it with a replay of its log."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from postline.daemon.cli.options import add_json, existing_data_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=Path("data"), metavar="DIR", help="the data folder or backup (default: data)"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from postline.daemon.code_cache import use_code_cache
    from postline.daemon.verification import verify

    use_code_cache()
    found = verify(existing_data_folder(arguments.data))
    if arguments.json:
        print(json.dumps(asdict(found)))
        return 0
    print(f"{arguments.data} is sound, up to commit {found.last_commit}.")
    print(f"Files checked: {found.files:,}")
    print(f"Commits replayed and compared: {found.last_commit - found.replayed_after:,}")
    print(f"Snapshots compared: {found.snapshots:,}")
    if found.replayed_after:
        print(
            f"Retention has removed the log before commit {found.first_commit}, "
            f"so the replay began from the snapshot of commit {found.replayed_after}."
        )
    return 0
