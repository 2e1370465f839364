"""The walk over calls: of helpers, of Python's own functions, and of methods."""

import ast
from collections.abc import Mapping, Sequence

from postline.views.rules import parameters
from postline.views.rules.builtins import FUNCTIONS, METHODS, Build, Use
from postline.views.rules.expressions import Expressions, member
from postline.views.rules.library import Definition, Imported
from postline.views.rules.values import (
    Class,
    Named,
    Scalar,
    Value,
    constant,
    describe,
)
from postline.views.sql.literals import Mistyped

_FOLDS = ("builtins.sum", "builtins.any", "builtins.all")


class Calls(Expressions):
    def _inline(self, function: Definition, given: Sequence[Value], by_name: Mapping[str, Value]) -> Value:
        raise NotImplementedError

    def _fold(self, name: str, items: ast.GeneratorExp, start: Value) -> Value:
        raise NotImplementedError

    def _call(self, use: Use, node: ast.Call) -> Value:
        if not isinstance(node.func, ast.Attribute):
            return self._call_function(use, self.value(node.func), node)
        owner, name = self.value(node.func.value), node.func.attr
        if isinstance(owner, Imported):
            return self._call_function(use, self._attribute(use, owner, name), node)
        methods: Mapping[str, Build] = {}
        if isinstance(owner, Named):
            methods = parameters.WINDOW_METHODS if owner.element.is_window else parameters.STREAM_METHODS
        elif isinstance(owner, Scalar):
            owner = self.flow.present(owner, use.sql, owner.cls)
            methods = METHODS.get(owner.cls, {})
        method, (given, by_name) = member(methods, owner, name), self._arguments(node)
        return use.apply(method, [owner, *given], by_name)

    def _call_function(self, use: Use, function: Value, node: ast.Call) -> Value:
        if isinstance(function, Definition):
            return self._inline(function, *self._arguments(node))
        name = function.name if isinstance(function, Imported) else ""
        if name in _FOLDS:
            match node.args:
                case [ast.GeneratorExp() as items] if not node.keywords:
                    return self._fold(name, items, constant(0 if name == "builtins.sum" else name == "builtins.all"))
                case [ast.GeneratorExp() as items, start] if not node.keywords and name == "builtins.sum":
                    return self._fold(name, items, self.flow.kept(self.value(start)))
            raise Mistyped(f"Write {describe(function)}(value for row in rows).")
        if name == "builtins.bool" and len(node.args) == 1 and not node.keywords:
            return Scalar(self.condition(node.args[0]), Class.BOOL)
        if name not in FUNCTIONS:
            raise Mistyped(f"Calling {describe(function)} is not compiled.")
        given, by_name = self._arguments(node)
        if name == "builtins.len" and len(given) == 1 and not by_name and _has_rows(given[0]):
            return self._count(node, given[0])
        return use.apply(FUNCTIONS[name], given, by_name)

    def _count(self, node: ast.Call, rows: Value) -> Value:
        self.flow.variables[name := self.flow.hidden_name()] = rows
        each = ast.comprehension(ast.Name(self.flow.hidden_name(), ast.Store()), ast.Name(name, ast.Load()), [], 0)
        items = ast.fix_missing_locations(ast.copy_location(ast.GeneratorExp(ast.Constant(1), [each]), node))
        return self._fold("builtins.sum", items, constant(0))

    def _arguments(self, node: ast.Call) -> tuple[list[Value], dict[str, Value]]:
        given = [self.value(argument) for argument in node.args]
        if any(keyword.arg is None for keyword in node.keywords):
            raise Mistyped("Arguments given by ** are not compiled.")
        return given, {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}


def _has_rows(value: Value) -> bool:
    return isinstance(value, Named) or (isinstance(value, Scalar) and value.cls is Class.LIST)
