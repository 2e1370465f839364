"""`postline restore`: make a data folder from a backup. With no backup, show and settle what its sinks saw."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from postline.daemon.cli.options import add_json
from postline.daemon.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "backup", type=Path, nargs="?", metavar="BACKUP", help="leave it out to list what the sinks saw beyond it"
    )
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the data folder to make")
    parser.add_argument(
        "--resend",
        action="append",
        default=[],
        metavar="SINK",
        help="let a sink that saw commits which the backup lacks go on, though it may get records twice",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from postline.daemon.storage.backups import allow_resending, restore
    from postline.daemon.storage.restores import read_record

    data: Path = arguments.data
    if arguments.backup and arguments.resend:
        raise UserError("Restore first, and run the service to learn what its sinks saw. Then give --resend alone.")
    if arguments.backup:
        copied = restore(arguments.backup, data)
        if arguments.json:
            print(json.dumps(asdict(copied)))
            return 0
        print(f"Restored {data} to commit {copied.commit}.")
        print("Its next start takes over the sinks from any other copy, refills their windows, and reports any")
        print(f"commits that they saw and the backup lacks. Then `postline restore --data {data}` lists those.")
        return 0
    if arguments.resend:
        allow_resending(data, arguments.resend)
    if not (record := read_record(data)).ancestors:
        raise UserError(f"{data} has not been restored. Name a backup to restore it from.")
    if arguments.json:
        print(json.dumps({"commit": record.commit, "seen": record.seen, "resend": record.resend}))
        return 0
    print(f"{data} was restored at commit {record.commit}.")
    for sink, outputs in record.seen.items():
        for output, told in outputs.items():
            print(f"Sink {sink}: {output} {told}.")
        if sink in record.resend:
            print(f"Sink {sink} may go on.")
    if not record.seen:
        print("No sink that has connected since saw a commit that the backup lacks.")
    return 0
