"""`postline test`: run the scenario files beside a program, compiled once for all of them."""

import argparse
import json
from pathlib import Path

from postline.daemon.cli.options import add_json
from postline.daemon.cli.tables import printable
from postline.daemon.errors import UserError

_SOME_FAILED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0, or 3 if a scenario failed, or 1 if there is none or the program does not compile."
    parser.add_argument("folder", type=Path, metavar="DIR", help="the program's folder")
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="scenarios (default: DIR/*.scenario)")
    parser.add_argument("--show-local", action="store_true", help="let scenarios look at LOCAL elements")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from postline.daemon.code_cache import use_code_cache
    from postline.views.staging import compile_quickly

    use_code_cache()
    with compile_quickly():
        return _run_scenarios(arguments)


def _run_scenarios(arguments: argparse.Namespace) -> int:
    from postline.daemon.configuration import load_program
    from postline.daemon.testing import Driver, ScenarioFailed, run_scenario

    program = load_program(arguments.folder)
    paths = arguments.files or sorted(arguments.folder.glob("[!.]*.scenario"))
    if not paths:
        raise UserError(f"{arguments.folder} holds no *.scenario file, so nothing was tested.")
    driver, scenarios = Driver(program, show_local=arguments.show_local), []
    for path in paths:
        try:
            run_scenario(driver, path)
            failure, said = None, f"ok   {printable(path)}"
        except ScenarioFailed as error:
            failure, said = str(error), "FAIL " + "\n".join(map(printable, str(error).split("\n")))
        scenarios.append({"file": str(path), "failure": failure})
        if not arguments.json:
            print(said)
    failed = sum(each["failure"] is not None for each in scenarios)
    report = {"passed": len(paths) - failed, "failed": failed, "scenarios": scenarios}
    print(json.dumps(report) if arguments.json else f"{report['passed']} passed, {failed} failed")
    return _SOME_FAILED if failed else 0
