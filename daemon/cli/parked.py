"""`postline parked`: list the events that wait for reference data, oldest first, or retry or drop them."""

import argparse

from postline.daemon.cli import unposted

add_arguments = unposted.add_arguments


def run(arguments: argparse.Namespace) -> int:
    return unposted.run(arguments, "parked", "No parked events.")
