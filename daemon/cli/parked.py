"""`postline parked`: list the events that wait for reference data, oldest first."""

import argparse

from postline.daemon.cli import remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    remote.add_filters(parser)
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    return remote.print_rows(arguments, ["parked"], if_none="No parked events.", omit=remote.EVIDENCE_DETAILS)
