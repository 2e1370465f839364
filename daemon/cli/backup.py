"""`postline backup`: copy a data folder at one commit, through its service or while that is stopped."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from postline.daemon.cli import remote
from postline.daemon.cli.options import existing_data_folder
from postline.daemon.client import Client
from postline.daemon.errors import UserError

_WAIT_SECONDS_MAX = 7 * 86_400  # The service answers only once everything is copied.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("to", type=Path, metavar="BACKUP", help="a new folder, or an earlier backup to add to")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the data folder of a service that is stopped")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.data and arguments.url:
        raise UserError("Give --url for a running service, or --data for a stopped one, and not both.")
    if arguments.data:
        from postline.daemon.storage.backups import back_up_stopped

        copied = asdict(back_up_stopped(existing_data_folder(arguments.data), arguments.to))
    else:
        copied = Client(arguments.url, timeout=_WAIT_SECONDS_MAX).admin("backup", to=str(arguments.to.absolute()))
    said = f"{arguments.to} is a backup of commit {copied['commit']}. Copied {copied['copied_bytes']:,} bytes."
    print(json.dumps(copied) if arguments.json else said)
    return 0
