"""One Python file of a program, as a syntax tree: its top-level statements, the names that they set, and its faults."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from postline.views.faults import Fault

LEVELS_MAX = 200  # Of its tree, so that whatever walks it fits Python's stack.
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DECLARATIONS = (*_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
_SPELLING_LENGTH_MAX = 60


class Refused(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Module:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.name = path, PurePath(path).stem
        self.text = text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n").replace("\r", "\n")
        self._lines = [line.encode(errors="replace") for line in self.text.split("\n")]  # Columns count bytes.
        self.statements: list[ast.stmt] = []
        self.bindings: dict[str, list[ast.stmt]] = defaultdict(list)  # The statements that may set each name.

    def parse(self) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text, self.path)
                compile(tree, self.path, "exec", dont_inherit=True)  # Some faults of syntax show only here.
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self._lines))
            message = f"This is not Python: {error.msg}."
            raise Refused(Fault(self.path, line, error.offset or 1, message, self._lines[line - 1].decode())) from None
        except (ValueError, RecursionError, MemoryError):
            raise Refused(Fault(self.path, 1, 1, "Python cannot read this file: it is too deep, or no text.")) from None
        level: list[ast.AST] = [tree]
        for _ in range(LEVELS_MAX):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if deepest := [node for node in level if isinstance(node, ast.expr | ast.stmt)]:
            raise self.refusal(deepest[0], f"This is over {LEVELS_MAX} levels deep. Move a part to a function.")
        self.statements = [statement for statement in tree.body if not is_remark(statement)]
        for statement in self.statements:
            for name in _names_bound(statement):
                self.bindings[name].append(statement)

    def refusal(self, node: ast.expr | ast.stmt | ast.arg, message: str) -> Refused:
        line = self._lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        first, last = (len(line[:offset].decode(errors="ignore")) for offset in (node.col_offset, end))
        return Refused(Fault(self.path, node.lineno, first + 1, message, line.decode(), max(last - first, 1)))

    def spelling(self, node: ast.expr | ast.stmt) -> str:
        """For the reason of a reject."""
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        shown = memoryview(self._lines[node.lineno - 1])[node.col_offset : end][: 4 * _SPELLING_LENGTH_MAX]
        text = bytes(shown).decode(errors="ignore")
        text = text if len(text) <= _SPELLING_LENGTH_MAX else text[: _SPELLING_LENGTH_MAX - 3] + "..."
        return f"{text} ({PurePath(self.path).name}:{node.lineno})"


def is_remark(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def is_code(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and not statement.orelse:
        test = ast.unparse(statement.test)
        return not test.endswith("TYPE_CHECKING") and test != "__name__ == '__main__'"
    if isinstance(statement, ast.Assign):
        return not all(isinstance(target, ast.Name | ast.Tuple) for target in statement.targets)
    return not isinstance(statement, _DECLARATIONS)


def _names_bound(statement: ast.stmt) -> set[str]:
    names = {name for node in ast.walk(statement) if isinstance(node, ast.Global) for name in node.names}
    if isinstance(statement, _DEFINITIONS):
        return names | {statement.name}
    if isinstance(statement, ast.If) and not is_code(statement):
        return names
    for node in ast.walk(statement):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names | names_stored([statement])


def names_stored(nodes: Sequence[ast.AST]) -> set[str]:
    inner = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in inner if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
