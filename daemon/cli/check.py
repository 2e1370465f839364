"""`postline check`: compile a program and its configuration, with no network and no data folder."""

import argparse
import os
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="DIR", help="the program's folder")


def run(arguments: argparse.Namespace) -> int:
    from postline.daemon.configuration import load
    from postline.daemon.service import new_books
    from postline.views.plan.program import Access

    configuration = load(arguments.program, os.environ)
    program = configuration.program
    new_books(program, configuration.adapters)
    print(f"{arguments.program} compiles.")
    for title, names in [
        ("Inputs", [element.name for element in program.inputs]),
        ("Outputs", [element.name for element in program.elements if element.access is Access.OUTPUT]),
        ("Checks", [check.name for check in program.checks]),
        ("Adapters", list(configuration.adapters)),
    ]:
        print(f"  {title + ':':<10}{', '.join(names) or 'none'}")
    return 0
