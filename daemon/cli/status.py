"""`postline status`: show a running service's counts, windows, sources and sinks."""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from postline.daemon.cli import remote
from postline.daemon.cli.apply import progress_of
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Client

_COLUMNS = {
    "input": (
        "posted",
        "duplicate",
        "parked",
        "rejected",
        "retries_posted",
        "retries_rejected",
        "still_parked",
        "still_rejected",
    ),
    "window": ("rows", "bytes"),
    "source": ("state", "lag"),
    "sink": ("state", "commit", "lag_seconds"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    status = Client(arguments.url).status()
    if arguments.json:
        print(json.dumps(status))
        return 0
    print(f"{'Ready' if status['ready'] else 'Not ready'}, at commit {status['commit']}.")
    for line in [*status["problems"], *_history(status["history"])]:
        print(printable(line))
    for source in status["sources"].values():
        source["lag"] = sum(source["lag"].values())
    for kind, columns in _COLUMNS.items():
        if items := status[f"{kind}s"]:
            print()
            print(table([{kind: name} | {column: item[column] for column in columns} for name, item in items.items()]))
        for name, item in items.items():
            if item.get("problem"):
                print(printable(f"{name}: {item['problem']}"))
    for name, count in status["generated_rejects"].items():
        print(printable(f"{count:,} rejected that a clock generated in {name}."))
    if status["values_nulled"]:
        print(f"{status['values_nulled']:,} values could not be computed after an expiry, and were left NULL.")
    return 0


def _history(history: Mapping[str, Any]) -> Iterator[str]:
    yield f"Version {history['version']} of the program is live."
    if replay := history["replay"]:
        yield f"It is {replay['doing']}." + (f" {progress_of(replay)}." if replay["last_commit"] else "")
    if left := history["adjustments_left"]:
        yield f"Batches of adjustments still to publish: {left:,}."
    for window, count in history["late_rows"].items():
        if count:
            yield f"Rows of {window} that came after an event that they would have served: {count:,}."
    if refusal := history["last_refusal"]:
        yield f"Restating was last refused at commit {refusal['commit']}:"
        yield from (f"  {reason}" for reason in refusal["reasons"])
