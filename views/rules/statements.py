"""The walk over a function's statements. A helper is written out at each call, for the types that it is given there."""

import ast
import inspect
from collections.abc import Mapping, Sequence

from postline.views.plan.procedures import Find
from postline.views.rules import arithmetic, parameters
from postline.views.rules.builtins import Use
from postline.views.rules.flow import inverse
from postline.views.rules.library import INTERFACE, Definition, Imported
from postline.views.rules.loops import Loops
from postline.views.rules.module import Module, is_remark, names_stored
from postline.views.rules.values import NONE, Scalar, Value, constant, describe
from postline.views.sql.literals import Mistyped

_RESULT = "<result>"
_Parameter = inspect.Parameter


class Translator(Loops):
    def run(self, module: Module, function: ast.FunctionDef, arguments: Mapping[str, Value]) -> Value:
        flow = self.flow
        with self._within(module, names_stored(function.body) | arguments.keys()):
            for node in ast.walk(function):  # These change the function even where they are never reached.
                if isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal):
                    with self._at(node):
                        raise Mistyped("Generators and global variables are not compiled. Keep state in a window.")
            flow.variables = {name: flow.kept(value) for name, value in arguments.items()}
            with flow.joining() as returned:
                self._calls.append((function, returned))
                try:
                    self._block(function.body)
                    self._return(NONE)
                finally:
                    self._calls.pop()
            return self._result(_RESULT)

    def _inline(self, function: Definition, given: Sequence[Value], by_name: Mapping[str, Value]) -> Value:
        node = function.node
        if not isinstance(node, ast.FunctionDef) or node.decorator_list or node.args.vararg or node.args.kwarg:
            raise Mistyped("Calling a function that has a decorator, *args or **kwargs is not compiled.")
        if any(node is caller for caller, _ in self._calls):
            raise Mistyped(f"{node.name} calls itself, which is not compiled. Use a loop.")
        try:
            bound = _signature(node.args).bind(*given, **by_name)
        except TypeError as error:
            raise Mistyped(f"These are not the arguments of {node.name}: {error}.") from None
        bound.apply_defaults()
        with self._within(function.module, set()):
            values = {name: self.value(v) if isinstance(v, ast.expr) else v for name, v in bound.arguments.items()}
        return self.run(function.module, node, values)

    def call(self, module: Module, function: ast.FunctionDef, given: Sequence[Value]) -> Value:
        return self._inline(Definition(module, function), given, {})

    def _return(self, value: Value) -> None:
        self.flow.variables = {_RESULT: self.flow.kept(value)}
        self.flow.leave(self._calls[-1][1])

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            with self._at(statement) as use:
                if not is_remark(statement):
                    self._statement(use, statement)

    def _statement(self, use: Use, node: ast.stmt) -> None:
        flow = self.flow
        match node:
            case ast.Expr(expression):
                value = self.value(expression)
                if (
                    isinstance(value, Scalar)
                    and value.window
                    and flow.statements
                    and isinstance(flow.statements[-1], Find)
                ):
                    flow.statements.pop()  # Nothing wants the row that was written.
                else:
                    flow.kept(value)
            case ast.Assign(targets, expression):
                value = flow.kept(self.value(expression))
                for target in targets:
                    self._assign(use, target, value)
            case ast.AnnAssign(target, _, given):
                if given:
                    self._assign(use, target, flow.kept(self.value(given)))
            case ast.AugAssign(ast.Attribute(holder, name), operator, expression):
                old = self._attribute(use, owner := flow.kept(self.value(holder)), name)
                _update(use, owner, name, arithmetic.binary(flow, operator, old, self.value(expression), use.sql))
            case ast.AugAssign(ast.Name(name), operator, expression):
                value = arithmetic.binary(flow, operator, self._named(name), self.value(expression), use.sql)
                flow.variables[name] = flow.kept(value)
            case ast.If():
                self._if(node)
            case ast.While() | ast.For():
                self._loop(use, node)
            case ast.Break() | ast.Continue():
                flow.leave(self._loops[-1][isinstance(node, ast.Continue)])
            case ast.Return(given):
                self._return(self.value(given) if given else NONE)
            case ast.Raise(ast.Call(raised, [reason], []), None) if self.value(raised) == Imported(
                f"{INTERFACE}.Reject"
            ):
                flow.fail(self.text(reason, is_reason=True).expression)
            case ast.Raise():
                raise Mistyped('Write raise Reject("the reason").')
            case ast.Assert(test, given):
                with flow.when(inverse(self.condition(test))) as is_reached:
                    if is_reached:
                        flow.fail(
                            (self.text(given, is_reason=True) if given else constant(f"{use.sql} fails")).expression
                        )
                self._learn(test, True)
            case _:
                raise Mistyped("This kind of statement is not compiled.")

    def _assign(self, use: Use, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.flow.variables[name] = value
            case ast.Attribute(holder, name):
                _update(use, self.value(holder), name, value)
            case ast.Tuple(targets) if isinstance(value, tuple) and len(value) == len(targets):
                for each, item in zip(targets, value, strict=True):
                    self._assign(use, each, item)
            case _:
                raise Mistyped("Assign to a variable, a row's column, or as many of these as a tuple has items.")

    def _if(self, node: ast.If) -> None:
        rest: list[ast.stmt] = [node]
        with self.flow.joining() as done:
            while len(rest) == 1 and isinstance(branch := rest[0], ast.If):  # However long, `elif` is no deeper.
                with self.flow.when(self.condition(branch.test)) as is_reached:
                    if is_reached:
                        self._learn(branch.test, True)
                        self._block(branch.body)
                        self.flow.leave(done)
                self._learn(branch.test, False)
                rest = branch.orelse
            self._block(rest)


def _update(use: Use, owner: Value, name: str, value: Value) -> None:
    if owner == NONE:
        use.of(owner)
    if not isinstance(owner, Scalar) or not owner.window:
        raise Mistyped(f"Only a row of a window can be changed, not {describe(owner)}.")
    parameters.update(use, owner, owner.window.element, name, value)


def _signature(arguments: ast.arguments) -> inspect.Signature:
    """A default is its syntax tree."""
    kinds = [_Parameter.POSITIONAL_ONLY] * len(arguments.posonlyargs)
    kinds_and_names = [
        *zip(kinds, arguments.posonlyargs, strict=True),
        *((_Parameter.POSITIONAL_OR_KEYWORD, each) for each in arguments.args),
        *((_Parameter.KEYWORD_ONLY, each) for each in arguments.kwonlyargs),
    ]
    given = [*arguments.defaults, *arguments.kw_defaults]
    defaults = [None] * (len(kinds_and_names) - len(given)) + given
    return inspect.Signature(
        [
            _Parameter(each.arg, kind, default=default or _Parameter.empty)
            for (kind, each), default in zip(kinds_and_names, defaults, strict=True)
        ]
    )
