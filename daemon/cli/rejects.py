"""`postline rejects`: list rejected events, oldest first."""

import argparse

from postline.daemon.cli import remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_filters(parser)
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    return remote.print_rows(arguments, ["rejects"], if_none="No rejects.", omit=remote.EVIDENCE_DETAILS)
