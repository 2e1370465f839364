"""What the commands that talk to a running service share."""

import argparse
import json
import sys
from collections.abc import Sequence

from postline.daemon.cli.options import add_json
from postline.daemon.cli.tables import table
from postline.daemon.client import Client
from postline.daemon.http.address import DEFAULT_URL


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help=f"the service (default: $POSTLINE_URL, or {DEFAULT_URL})")
    add_json(parser)


def add_as_of(parser: argparse.ArgumentParser) -> None:
    meaning = "read as things stood at a commit, a time (UTC unless it has an offset), or the end of a date"
    parser.add_argument("--as-of", metavar="COMMIT|TIME", help=meaning)


def add_filters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("filters", nargs="*", type=pair, metavar="COLUMN=VALUE", help="show only rows that match")


def where(arguments: argparse.Namespace) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for column, value in arguments.filters:
        values.setdefault(column, []).append(value)
    return values


def print_rows(arguments: argparse.Namespace, path: Sequence[str], *, if_none: str, as_of: str | None = None) -> int:
    lines = Client(arguments.url).lines(path, where(arguments), as_of=as_of)
    if arguments.json:
        sys.stdout.buffer.writelines(line + b"\n" for line in lines)
        return 0
    rows = [json.loads(line) for line in lines]
    print(table(rows) if rows else if_none)
    return 0


def pair(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text} is not COLUMN=VALUE")
    return column, value
