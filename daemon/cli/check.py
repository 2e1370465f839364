"""`postline check`: compile a program and its configuration, with no network and no data folder."""

import argparse
import json
import os
from pathlib import Path

from postline.daemon.cli.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="DIR", help="the program's folder")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from postline.views.faults import ProgramError

    try:
        parts = _parts(arguments.program)
    except ProgramError as error:
        if not arguments.json:
            raise
        fields = ("file", "line", "column", "message")
        faults = [{field: getattr(fault, field) for field in fields} for fault in error.faults]
        print(json.dumps({"compiles": False, "faults": faults}))
        return 1
    if arguments.json:
        print(json.dumps({"compiles": True, "faults": [], **parts}))
        return 0
    print(f"{arguments.program} compiles.")
    for title, names in parts.items():
        print(f"  {title.capitalize() + ':':<10}{', '.join(names) or 'none'}")
    return 0


def _parts(folder: Path) -> dict[str, list[str]]:
    from postline.daemon.code_cache import use_code_cache
    from postline.daemon.configuration import load
    from postline.daemon.service import new_books
    from postline.views.plan.program import Access

    use_code_cache()
    configuration = load(folder, os.environ)
    program = configuration.program
    new_books(program, configuration.adapters)
    return {
        "inputs": [element.name for element in program.inputs],
        "outputs": [element.name for element in program.elements if element.access is Access.OUTPUT],
        "checks": [check.name for check in program.checks],
        "adapters": list(configuration.adapters),
        **({"jobs": list(configuration.jobs)} if configuration.jobs else {}),
        **({"shards": configuration.cluster.settings.shards} if configuration.cluster else {}),
    }
