"""`postline rejects`: list rejected events, oldest first, or retry or drop them."""

import argparse

from postline.daemon.cli import unposted

add_arguments = unposted.add_arguments


def run(arguments: argparse.Namespace) -> int:
    return unposted.run(arguments, "rejects", "No rejects.")
