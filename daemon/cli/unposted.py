"""What `postline rejects` and `postline parked` share: list the events that are chosen, or retry or drop them."""

import argparse
import json
import sys
from pathlib import Path
from typing import Literal

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Client
from postline.daemon.errors import UserError

TABLE_ROWS = 1_000
_DETAILS = ("time", "original_base64")  # Too wide for a table. --json has them.
_Kind = Literal["rejects", "parked"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "an event's number, or a filter"
    parser.add_argument("filters", nargs="*", type=_chooser, metavar="EVENT|COLUMN=VALUE", help=meaning)
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--retry", action="store_true", help="post them again")
    actions.add_argument("--drop", action="store_true", help="give them up for good")
    parser.add_argument("--all", action="store_true", help="retry or drop every one")
    corrections = parser.add_mutually_exclusive_group()
    meaning = 'retry with this value: text, or else null, a [list] or a "string" as in JSON'
    corrections.add_argument("--set", action="append", type=remote.pair, metavar="COLUMN=VALUE", help=meaning)
    corrections.add_argument("--record", metavar="JSON", help="retry one event with this record, or that in @FILE")
    parser.add_argument("--limit", type=int, metavar="N", help=f"list only N (default: {TABLE_ROWS}; with --json, all)")
    parser.add_argument("--offset", type=int, metavar="N", help="list from after the first N")
    remote.add_options(parser)


def run(arguments: argparse.Namespace, kind: _Kind, if_none: str) -> int:
    if (arguments.set or arguments.record) and not arguments.retry:
        raise UserError("--set and --record go with --retry.")
    if not (arguments.retry or arguments.drop):
        return _list(arguments, kind, if_none)
    if arguments.limit is not None or arguments.offset is not None:
        raise UserError("--limit and --offset are only for listing. Nothing was done.")
    if bool(arguments.filters) == arguments.all:
        raise UserError("Choose by event numbers or COLUMN=VALUE, or else with --all.")
    where = remote.where(arguments)
    events = [_number(text) for text in where.pop("event", ())]
    client = Client(arguments.url)
    if arguments.drop:
        reply = client.drop(kind, events, where, everything=arguments.all)
    else:
        values = {name: _value(text) for name, text in arguments.set} if arguments.set else None
        record = None if arguments.record is None else _record(arguments.record)
        reply = client.retry(kind, events, where, everything=arguments.all, values=values, record=record)
    counts = {name: count for name, count in reply.items() if name not in ("commit", "outcomes")}
    if arguments.json:
        print(json.dumps(reply))
    else:
        for each in reply["outcomes"]:
            retry = "" if each["retry"] is None else f", now {each['retry']}"
            verdict = f"{each['outcome']} ({each['code']})" if each["code"] else each["outcome"]
            print(printable(": ".join(filter(None, [f"event {each['event']}{retry}", verdict, each["reason"]]))))
        print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    return 3 if any(counts.get(outcome) for outcome in ("parked", "rejected", "skipped")) else 0


def _list(arguments: argparse.Namespace, kind: _Kind, if_none: str) -> int:
    is_cut = arguments.limit is None and not arguments.json
    paging = {"limit": TABLE_ROWS + 1 if is_cut else arguments.limit, "offset": arguments.offset}
    where = remote.where(arguments) | {name: [str(number)] for name, number in paging.items() if number is not None}
    lines = Client(arguments.url).lines([kind], where)
    if arguments.json:
        sys.stdout.buffer.writelines(line + b"\n" for line in lines)
        return 0
    rows = [{name: value for name, value in json.loads(line).items() if name not in _DETAILS} for line in lines]
    print(table(rows[:TABLE_ROWS] if is_cut else rows) if rows else if_none)
    if is_cut and len(rows) > TABLE_ROWS:
        print(f"There are more. Go on with --offset {(arguments.offset or 0) + TABLE_ROWS}, or list all with --json.")
    return 0


def _chooser(text: str) -> tuple[str, str]:
    return ("event", text) if text.isdecimal() else remote.pair(text)


def _number(text: str) -> int:
    if not text.isdecimal():
        raise UserError(f"{text} is not an event's number.")
    return int(text)


def _value(text: str) -> object:
    """A number goes as text, which every type reads exactly."""
    return _json(text.encode(errors="surrogateescape")) if text == "null" or text.startswith(("[", '"')) else text


def _record(text: str) -> msgspec.Raw:
    return _json(Path(text[1:]).read_bytes() if text.startswith("@") else text.encode(errors="surrogateescape"))


def _json(text: bytes) -> msgspec.Raw:
    try:
        return msgspec.json.decode(text.decode("utf-8-sig"), type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The correction is not one JSON value in UTF-8: {error}.") from None
