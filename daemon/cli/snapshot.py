"""`postline snapshot`: have a running service take a snapshot now."""

import argparse
import json

from postline.daemon.cli import remote
from postline.daemon.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    reply = Client(arguments.url).admin("snapshot")
    print(json.dumps(reply) if arguments.json else f"The latest snapshot is of commit {reply['snapshot_commit']}.")
    return 0
