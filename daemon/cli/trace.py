"""`postline trace`: list the events behind one row."""

import argparse
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Client

_PAGE_ROWS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="VIEW", help="a window, or a view that keeps rows")
    parser.add_argument("key", nargs="*", metavar="KEY", help="the row's key: values in order, or COLUMN=VALUE")
    parser.add_argument("--null", action="append", default=[], metavar="COLUMN", help="a column of it that is NULL")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    key: dict[str, list[str]] = {"_null": arguments.null} if arguments.null else {}
    for word in arguments.key:
        column, value = remote.pair(word) if "=" in word else ("_key", word)
        key.setdefault(column, []).append(value)
    lines = Client(arguments.url).trace_lines(arguments.name, key)
    if arguments.json:
        sys.stdout.buffer.writelines(line + b"\n" for line in lines)
        return 0
    page: list[dict[str, object]] = []
    for line in map(msgspec.json.decode, lines):
        if "total" in line:
            print(*filter(None, [page and table(page), _conclusion(arguments.name, line["total"])]), sep="\n\n")
        elif len(page) == _PAGE_ROWS:
            print(table(page), end="\n\n")
            page = [_row(line)]
        else:
            page.append(_row(line))
    return 0


def _row(change: Mapping[str, Any]) -> dict[str, object]:
    references = [f"{each['window']}({_pairs(each['row'])})" for each in change["references"]]
    return {
        "event": change["event"],
        "commit": change["commit"],
        "time": change["time"],
        "input": change["input"] or f"({change['cause']})",
        **{f"+{name}": amount for name, amount in change["added"].items()},
        "version": change["version"],
        "record": _pairs(change["record"] or {}),
        "references": " ".join(references + ["and more"] * change.get("more_references", False)),
    }


def _pairs(values: Mapping[str, object]) -> str:
    spelled = ((name, msgspec.json.encode(v).decode() if isinstance(v, list) else v) for name, v in values.items())
    return " ".join(f"{printable(name)}={printable(value)}" for name, value in spelled)


def _conclusion(name: str, total: Mapping[str, Any]) -> str:
    count, row = total["changes"], total["row"]
    summed = f", in sum {_pairs(total['sum'])}" if count and total["sum"] else ""
    shown = "shows no such row" if row is None else f"has {_pairs(row)}"
    return f"{count:,} change{'s' * (count != 1)}{summed}.\nAt commit {total['commit']}, {name} {shown}."
