"""The `postline` command.

Each command is a module here with `add_arguments(parser)` and `run(arguments) -> int`. Only the one that is asked for
is imported, and it imports anything heavy inside `run`.
"""

import argparse
import faulthandler
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from postline.daemon.errors import UserError

_COMMANDS = {
    "demo": "watch balances move under a live feed",
    "init": "write a small program to start from",
    "check": "compile a program and its configuration, offline",
    "explain": "show a program's dataflow, growth, and where events can park",
    "test": "run the scenario files beside a program",
    "run": "run a program as a service",
    "apply": "change a service's program, rebuilding or keeping its history",
    "batch": "run a program over files",
    "post": "post JSON Lines to a running service",
    "view": "show a window's rows",
    "query": "answer a SELECT over windows and streams",
    "trace": "list the events behind a balance",
    "watch": "follow a window's or a stream's changes",
    "status": "show a running service's counts, sources and sinks",
    "rejects": "list, retry or drop rejected events",
    "parked": "list, retry or drop events that wait for reference data",
    "job": "list, run, show, cancel or resume a running service's jobs",
    "snapshot": "have a running service take a snapshot now",
    "verify": "check a data folder or a backup against a replay of its log",
    "backup": "copy a data folder, also while its service runs",
    "restore": "make a data folder from a backup",
}


def main(argv: Sequence[str] | None = None) -> int:
    faulthandler.enable(sys.__stderr__ or sys.stderr)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _dispatch(words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python's last flush would complain.
        return 128 + signal.SIGPIPE
    except Exception as error:
        from postline.views.faults import ProgramError

        if not isinstance(error, ProgramError | UserError | OSError):
            raise
        said = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print(said if isinstance(error, ProgramError) else f"postline: {said}", file=sys.stderr)
        return 1


def _dispatch(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="postline", description="Events in, exact balances out, exactly once.")
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            return int(module.run(command.parse_intermixed_args(words[1:])))
    if parser.parse_args(words).version:
        from importlib.metadata import version

        print(f"postline {version('postline')}")
    else:
        parser.print_help()
    return 0
