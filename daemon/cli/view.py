"""`postline view`: show a window's rows."""

import argparse

from postline.daemon.cli import remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a window, or a view that keeps rows")
    remote.add_filters(parser)
    remote.add_as_of(parser)
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    return remote.print_rows(arguments, ["views", arguments.name], if_none="No rows.", as_of=arguments.as_of)
