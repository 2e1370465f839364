"""All a program's Python: what each name stands for, and which functions are rules."""

from __future__ import annotations

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from postline.views.faults import Fault
from postline.views.rules.module import Module, Refused, is_code, is_remark
from postline.views.sql.source import Faults

INTERFACE = "postline.views.rules"
PACKAGE = "__init__"
_IMPORTS_MAX = 4  # Of one name, through one file after another.
CURE = "For any Python, make the rule an exit, with compiled=False."


@dataclass(frozen=True)
class Definition:
    """A function, or the value of a constant."""

    module: Module
    node: ast.FunctionDef | ast.expr


@dataclass(frozen=True)
class Imported:
    """Anything from outside the program, by its full name. The program's own modules start with a dot."""

    name: str


@dataclass(frozen=True, eq=False)
class RuleDefinition:
    library: Library
    module: Module
    node: ast.FunctionDef
    on: ast.Constant
    is_compiled: bool

    @property
    def digest(self) -> str:
        return self.library.digest(self.module, self.node.name)


class Library:
    def __init__(self, files: Mapping[str, str], faults: Faults) -> None:
        self.modules = {module.name: module for module in map(Module, files, files.values())}
        self.rules: list[RuleDefinition] = []
        self.functions: dict[str, list[tuple[Module, ast.FunctionDef]]] = defaultdict(list)  # For SQL, in upper case.
        self.is_complete = True
        self.size = 0  # The statements and expressions that have been translated.
        if len(self.modules) < len(files):
            faults.record(Fault(min(files), 1, 1, "There is a rules/rules.py too. Give one of them another name."))
        for step in (Module.parse, self._find_functions, self._refuse_code):
            for module in self.modules.values():
                try:
                    step(module)
                except Refused as refused:
                    faults.record(refused.fault)
                    self.is_complete = False

    def _find_functions(self, module: Module) -> None:
        for statement in module.statements:
            for node in ast.walk(statement):
                marks = [each for each in getattr(node, "decorator_list", ()) if self._is_rule(module, each)]
                if not marks:
                    continue
                if node is not statement or not isinstance(node, ast.FunctionDef):
                    raise module.refusal(marks[0], "A rule is a plain function at the top level of its file.")
                self.rules.append(self._rule(module, node, marks[0]))
            if isinstance(statement, ast.FunctionDef) and not any(rule.node is statement for rule in self.rules[-1:]):
                self.functions[statement.name.upper()].append((module, statement))

    def _is_rule(self, module: Module, decorator: ast.expr) -> bool:
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        first, *rest = ast.unparse(called).split(".")
        found = self.resolve(module, first)
        if isinstance(found, Imported) and ".".join([found.name, *rest]) == f"{INTERFACE}.rule":
            return True
        if [first, *rest][-1] == "rule" and not isinstance(found, Definition):
            raise module.refusal(called, f"This is not Postline's rule. Write: from {INTERFACE} import rule")
        return False

    def _rule(self, module: Module, node: ast.FunctionDef, mark: ast.expr) -> RuleDefinition:
        usage = 'Write @rule(on="stream"), or @rule(on="stream", compiled=False), with those values in place.'
        if not isinstance(mark, ast.Call) or mark.args:
            raise module.refusal(mark, usage)
        given = {keyword.arg: keyword.value for keyword in mark.keywords}
        on, compiled = given.pop("on", None), given.pop("compiled", ast.Constant(True))
        if given or not (isinstance(on, ast.Constant) and isinstance(on.value, str)):
            raise module.refusal(mark, usage)
        if not (isinstance(compiled, ast.Constant) and isinstance(compiled.value, bool)):
            raise module.refusal(mark, usage)
        if compiled.value and len(node.decorator_list) > 1:
            raise module.refusal(node, f"A compiled rule can have no other decorator. {CURE}")
        if len(module.bindings[node.name]) > 1 or any(
            rule.node.name.lower() == node.name.lower() for rule in self.rules
        ):
            raise module.refusal(node, f"{node.name} is defined more than once. Choose another name.")
        return RuleDefinition(self, module, node, on, compiled.value)

    def _refuse_code(self, module: Module) -> None:
        """Only an exit would run it."""
        for statement in module.statements:
            is_absolute = isinstance(statement, ast.ImportFrom) and not statement.level
            if is_absolute and str(getattr(statement, "module", "")).partition(".")[0] == "rules":
                raise module.refusal(statement, "Import the program's own files by a dot: from .fees import fee")
            if is_code(statement) and self.is_complete and all(rule.is_compiled for rule in self.rules):
                raise module.refusal(statement, f"Compiling does not run this file, so this would never run. {CURE}")

    def resolve(self, module: Module, name: str, depth: int = 0) -> Definition | Imported | None:
        """What a name at the top level stands for, unless only running the file would tell."""
        if "*" in module.bindings or depth > _IMPORTS_MAX:
            return None
        if name not in module.bindings:
            return Imported(f"builtins.{name}")
        meanings = {self._meaning(module, statement, name, depth) for statement in module.bindings[name]}
        return meanings.pop() if len(meanings) == 1 else None

    def _meaning(self, module: Module, statement: ast.stmt, name: str, depth: int) -> Definition | Imported | None:
        match statement:
            case ast.FunctionDef() if statement.name == name:
                return Definition(module, statement)
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
                return Definition(module, value)
            case ast.Import(aliases):
                return Imported(next((alias.name for alias in aliases if alias.asname == name), name))
            case ast.ImportFrom(origin, aliases, level) if level < 2:
                wanted = next(alias.name for alias in aliases if (alias.asname or alias.name) == name)
                return self.member(Imported("." * level + (origin or "")), wanted, depth + 1)
        return None

    def member(self, owner: Imported, name: str, depth: int = 0) -> Definition | Imported | None:
        if not owner.name.startswith("."):
            return Imported(f"{owner.name}.{name}")
        if owner.name == "." and name in self.modules:
            return Imported(f".{name}")
        module = self.modules.get(owner.name[1:] or PACKAGE)
        return self.resolve(module, name, depth) if module and name in module.bindings else None

    def digest(self, module: Module, name: str) -> str:
        """Of a definition and all that it may use. Comments and layout do not count."""
        used: dict[ast.stmt, None] = {}
        pending = [(module, statement) for statement in module.bindings[name]]
        pending += [(each, code) for each in self.modules.values() for code in filter(is_code, each.statements)]
        while pending:
            home, statement = pending.pop()
            if statement not in used:
                used[statement] = None
                pending += self._used_by(home, statement)
        return _digest([each for each in used if not isinstance(each, ast.Import | ast.ImportFrom)] + _origins(used))

    def digests_of(self, words: Sequence[str]) -> list[str]:
        """Of the functions that these words of SQL call."""
        called = (word.strip('"').upper() for word, following in pairwise(words) if following == "(")
        return [self.digest(module, each.name) for name in called for module, each in self.functions.get(name, ())]

    def _used_by(self, module: Module, statement: ast.stmt) -> Iterator[tuple[Module, ast.stmt]]:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                for binding in (*module.bindings.get(node.id, ()), *module.bindings.get("*", ())):
                    yield module, binding
            elif isinstance(node, ast.ImportFrom) and node.level:
                for alias in node.names:
                    whole = self.modules.get(alias.name) if node.module is None else None
                    if home := whole or self.modules.get(node.module or PACKAGE):
                        is_all = whole or alias.name == "*"
                        yield from (
                            (home, s) for s in (home.statements if is_all else home.bindings.get(alias.name, ()))
                        )

    @property
    def fingerprint(self) -> str:
        return _digest([[name, module.statements] for name, module in sorted(self.modules.items())])


def _origins(used: Mapping[ast.stmt, None]) -> list[object]:
    """Where the imported names that these statements use come from. Importing one more name changes nothing."""
    names = {node.id for statement in used for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return [
        [getattr(statement, "module", None), alias]
        for statement in used
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
        if (alias.asname or alias.name.partition(".")[0]) in {"*", *names}
    ]


def _digest(trees: object) -> str:
    """Empty fields are left out, since each release of Python adds some."""
    digest, pending = hashlib.sha256(), [trees]
    while pending:
        if isinstance(item := pending.pop(), ast.AST):
            fields = [[name, value] for name, value in ast.iter_fields(item) if value is not None and value != []]
            pending += fields, type(item).__name__
        elif isinstance(item, list):
            pending += [*(kept := [each for each in item if not is_remark(each)]), len(kept)]
        else:
            digest.update(f"{item:#x} ".encode() if type(item) is int else f"{item!a} ".encode())
    return digest.hexdigest()
