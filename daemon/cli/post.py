"""`postline post`: send JSON Lines to an input, in requests of whole lines, one at a time so that order is kept."""

import argparse
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable
from postline.daemon.client import Client
from postline.daemon.errors import UserError
from postline.daemon.http.address import BODY_BYTES_MAX, BODY_LINES_MAX

_OUTCOMES = ("posted", "duplicate", "parked", "rejected")
_READ_BYTES = BODY_LINES_MAX  # Even if each byte is a line.
_JSON_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*(?:\{|\Z)|\{[ \t\r]*\n)")  # An array, or an indented object.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="an input stream or window")
    parser.add_argument("files", nargs="*", metavar="FILE", help="JSON Lines (default, or -: standard input)")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    client, files = Client(arguments.url), arguments.files or ["-"]
    for file in files:
        if file != "-" and not Path(file).exists():
            raise UserError(f"There is no file {file}. Nothing was posted.")
        if _has_another_format(file):  # Or each line would be kept as a reject.
            raise UserError(
                f"By its name, {file} is not plain JSON Lines. Nothing was posted. Give such a file to a job's "
                "`load` step, to the files adapter or to `postline batch`."
            )
    commit = client.post(arguments.input, b"").commit  # So that a wrong name or URL fails before anything is read.
    counts, listed = Counter(dict.fromkeys(_OUTCOMES, 0)), []
    for file in files:
        for reply in _post_file(client, arguments.input, file):
            commit = reply["commit"]
            counts.update({outcome: reply[outcome] for outcome in _OUTCOMES})
            if arguments.json:
                listed += reply["outcomes"]
            else:
                _print_troubles(reply["outcomes"])
    if arguments.json:
        print(json.dumps({"commit": commit, **counts, "outcomes": listed}))
    else:
        print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    return 3 if counts["parked"] or counts["rejected"] else 0


def _has_another_format(file: str) -> bool:
    if Path(file).suffix in ("", ".jsonl", ".json"):  # The import below would double the time of a usual post.
        return False
    from postline.adapters.files.names import codec_of, format_of

    return bool(codec_of(file)) or format_of(file) not in ("json", None)


def _post_file(client: Client, name: str, file: str) -> Iterator[dict[str, Any]]:
    lines_before, label = 0, "stdin" if file == "-" else file
    with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
        try:
            for body in _bodies(stream):
                if lines_before == 0 and _JSON_DOCUMENT.match(body):  # Or each line would be kept as a reject.
                    raise UserError(
                        f"{label} starts with a JSON array, or with an object of several lines. Put each record on "
                        "a line of its own, as `jq -c '.[]'` does for an array and `jq -c .` for objects."
                    )
                reply = msgspec.to_builtins(client.post(name, body))
                for outcome in reply["outcomes"]:
                    outcome.update(file=label, line=outcome["line"] + lines_before)
                yield reply
                lines_before += body.count(b"\n")
        except UserError as error:
            raise UserError(f"{error}\nThe first {lines_before:,} lines of {label} were answered.") from None


def _bodies(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, as soon as they can be read, so that a pipe is posted as it flows."""
    pending = bytearray()
    while piece := os.read(stream.fileno(), _READ_BYTES):
        lines, newline, rest = piece.rpartition(b"\n")
        if newline:
            yield bytes(pending + lines + newline)
            pending.clear()
        pending += rest
        if len(pending) > BODY_BYTES_MAX:
            raise UserError(f"A line is longer than a request may be, {BODY_BYTES_MAX >> 20} MiB.")
    if pending:
        yield bytes(pending)


def _print_troubles(outcomes: list[dict[str, Any]]) -> None:
    for each in outcomes:
        if each["outcome"] != "duplicate":
            verdict = f"{each['outcome']} ({each['code']})" if each["code"] else each["outcome"]
            print(printable(f"{each['file']}:{each['line']}: {verdict}: {each['reason']}"), flush=True)
