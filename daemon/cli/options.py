"""The option that every command which prints data has."""

import argparse


def add_json(parser: argparse.ArgumentParser) -> None:
    """With it, a command prints one JSON object, or one on a line for each row."""
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
