"""Imports a program's Python for its exits: from the text that was compiled and logged, not from the files as they are.

Each version is a package of its own, so that one can take over from another in the same process.
"""

import hashlib
import importlib
import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from decimal import Context, localcontext
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from postline.views.faults import Fault, ProgramError
from postline.views.plan.procedures import Exit
from postline.views.rules.library import PACKAGE

# With so many digits sums and products are exact, and a quotient rounds as the true fraction would.
DECIMALS = Context(prec=200)
_NOT_THE_USERS = (str(Path(__file__).parents[1]), "<frozen importlib", importlib.__file__)


class _Importer(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.files: dict[str, tuple[str, str]] = {}  # By the module's full name: its path and text.

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package="." not in name) if name in self.files else None

    def exec_module(self, module: ModuleType) -> None:
        path, text = self.files[module.__name__]
        module.__file__ = path
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path  # For tracebacks.
        exec(compile(text, path, "exec", dont_inherit=True), module.__dict__)


_IMPORTER = _Importer()


def users_traceback(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_NOT_THE_USERS)]
    return "".join(trace.format()).rstrip()


def import_exit(name: str, code: Exit) -> Callable[..., object]:
    """Its file is run once in a process. Raises ProgramError."""
    try:
        with localcontext(DECIMALS):
            function: Callable[..., object] = getattr(_import_module(code), name)
    except (Exception, SystemExit) as error:
        path, _ = dict(code.files)[code.module]
        lines = (line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path)
        words = f"The exit {name} cannot be imported.\n{users_traceback(error)}"
        raise ProgramError([Fault(path, next(lines, 1), 1, words)]) from None
    return function


def _import_module(code: Exit) -> ModuleType:
    package = f"postline_rules_{hashlib.sha256(ascii(code.files).encode()).hexdigest()[:16]}"
    names = {name: package if name == PACKAGE else f"{package}.{name}" for name, _ in code.files}
    _IMPORTER.files |= {package: (package, "")} | {names[name]: file for name, file in code.files}
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.append(_IMPORTER)
    return importlib.import_module(names[code.module])
