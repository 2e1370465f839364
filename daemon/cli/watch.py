"""`postline watch`: show a window's rows and then every change, or a stream's records as they post."""

import argparse
import sys

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Change, Client, ClientError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a window, a view or an OUTPUT stream")
    remote.add_filters(parser)
    parser.add_argument("--after", metavar="COMMIT", help="resume after this commit or id; 0 gives a whole stream")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    client, where = Client(arguments.url), remote.where(arguments)
    for change in client.subscribe(arguments.name, where, after=arguments.after, raw=True, on_break=_report):
        print(msgspec.json.encode(change).decode() if arguments.json else _text(change), flush=True)
    return 0


def _report(error: ClientError) -> None:
    print(printable(f"postline: {error} Reconnecting."), file=sys.stderr)


def _text(change: Change) -> str:
    lines = [printable(change.reason)] if change.reason else []
    lines.append(f"{'Snapshot at commit' if change.is_snapshot else 'Commit'} {change.commit}")
    for key in change.deleted:
        lines.append(" ".join(["deleted", *(f"{printable(name)}={printable(value)}" for name, value in key.items())]))
    if change.rows:
        blanks = {name: "" for row in change.rows for name in row}  # Only adjustments have a mark.
        lines.append(table([blanks | row for row in change.rows]))
    return "\n".join(lines) + "\n"
