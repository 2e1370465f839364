"""`postline apply`: change the program of a running service, or of a stopped one's data folder."""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from postline.daemon.cli import remote
from postline.daemon.cli.options import existing_data_folder
from postline.daemon.cli.tables import printable
from postline.daemon.client import Client
from postline.daemon.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="DIR", help="the new program's folder")
    meaning = "if a view changes: compute its past again by the new rule, or carry its totals forward"
    parser.add_argument("--history", choices=("rebuild", "keep"), help=meaning)
    parser.add_argument("--dry-run", action="store_true", help="show what would differ, and change nothing")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a stopped service's data folder, in place of --url")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        report = _report(arguments)
    except KeyboardInterrupt:
        said = "postline: Interrupted. Nothing has changed, unless the new program had just gone live."
        print("\n" * sys.stderr.isatty() + said, file=sys.stderr)
        raise
    print("\r\x1b[K" * sys.stderr.isatty(), end="", file=sys.stderr)
    print(json.dumps(report) if arguments.json else "\n".join(map(printable, _described(report))))
    return 0


def _report(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.data and arguments.url:
        raise UserError("Give --url for a running service, or --data for a stopped one, and not both.")
    if arguments.data:
        import asyncio

        import msgspec

        from postline.daemon.configuration import Configuration, load_program
        from postline.daemon.process import apply_stopped
        from postline.daemon.storage.folder import locked

        data = existing_data_folder(arguments.data)
        with locked(data, f"A service is running on {data}. Apply the program to it with --url, in place of --data."):
            configuration = Configuration(load_program(arguments.program), {})
        applying = apply_stopped(configuration, data, arguments.history, arguments.dry_run, _show)
        return dict(msgspec.to_builtins(asyncio.run(applying)))
    return Client(arguments.url).apply(arguments.program, arguments.history, arguments.dry_run, _show)


def progress_of(replay: Mapping[str, Any]) -> str:
    return f"Replayed {replay['events']:,} events, to commit {replay['commit']:,} of {replay['last_commit']:,}"


def _show(replay: Mapping[str, Any]) -> None:
    if replay["last_commit"]:
        line = progress_of(replay)
        print(f"\r{line}" if sys.stderr.isatty() else f"{line}\n", end="", file=sys.stderr, flush=True)


def _described(report: Mapping[str, Any]) -> Iterator[str]:
    if report["commit"] is None:
        yield "This was a dry run, and nothing was changed."
    else:
        yield f"Version {report['version']} of the program is live from commit {report['commit']}."
    for word in ("added", "changed", "removed"):
        if report[word]:
            yield f"{word.capitalize()}: {', '.join(report[word])}"
    if not (report["added"] or report["changed"]):
        yield "No view was added or changed, so nothing was computed again."
    if report["events_replayed"]:
        yield f"Replayed {report['events_replayed']:,} events."
    for name, window in report["windows"].items():
        if window["added"] or window["changed"] or window["removed"]:
            counts = ", ".join(f"{window[word]:,} {word}" for word in ("changed", "added", "removed"))
            yield f"{name}: of {window['rows_before']:,} rows, {counts}"
            for column, (before, after) in window["totals"].items():
                yield f"  total {column}: {before or 'none'} before, {after or 'none'} after"
    for name, stream in report["streams"].items():
        if stream["events"]:
            counts = f"{stream['reversal']:,} reversals and {stream['replacement']:,} replacements"
            yield f"{name}: {stream['events']:,} events adjusted, by {counts}"
