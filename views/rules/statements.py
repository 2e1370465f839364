"""The walk over a function's statements. A helper is written out at each call, for the types that it is given there."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence

from postline.views.plan.expressions import Function
from postline.views.plan.procedures import Find, Loop
from postline.views.rules import arithmetic, parameters
from postline.views.rules.builtins import Use
from postline.views.rules.expressions import Expressions
from postline.views.rules.flow import Join, inverse, is_none
from postline.views.rules.library import INTERFACE, Definition, Imported, Library, Module, is_remark, names_stored
from postline.views.rules.values import NONE, Class, Fields, Named, Scalar, Value, constant, describe, of_column, scalar
from postline.views.sql import operations
from postline.views.sql.literals import Mistyped

_RESULT = "<result>"
_Parameter = inspect.Parameter
Advance = Callable[[Join], Value]
"""Starts a turn of a loop: gives the next item, or leaves by the join."""


class Translator(Expressions):
    def __init__(self, library: Library, module: Module) -> None:
        super().__init__(library, module)
        self._calls: list[tuple[ast.FunctionDef, Join]] = []
        self._loops: list[tuple[Join, Join]] = []  # Where `break` and `continue` go.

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
                    and flow.statements[-1:]
                    and _is_find(flow.statements[-1])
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
                        self._block(branch.body)
                        self.flow.leave(done)
                rest = branch.orelse
            self._block(rest)

    def _loop(self, use: Use, node: ast.While | ast.For) -> None:
        flow = self.flow
        with flow.joining() as broken:
            with flow.joining() as ended:
                if isinstance(node, ast.For):
                    self._for(use, node, broken, ended)
                else:
                    self._repeat(use, node, broken, ended, lambda: self._test(node.test, ended))
            self._block(node.orelse)

    def _test(self, test: ast.expr, ended: Join) -> Value:
        self.flow.leave(ended, inverse(self.condition(test)))
        return NONE

    def _turn(self, use: Use, node: ast.While | ast.For, broken: Join, item: Value) -> None:
        if isinstance(node, ast.For):
            self._assign(use, node.target, self.flow.kept(item))
        with self.flow.joining() as continued:
            self._loops.append((broken, continued))
            try:
                self._block(node.body)
            finally:
                self._loops.pop()

    def _repeat(
        self,
        use: Use,
        node: ast.While | ast.For,
        broken: Join,
        ended: Join,
        advance: Callable[[], Value],
        cursor: str = "",
        items: Loop | None = None,
    ) -> None:
        """`advance` gives the next item or leaves, and may keep its place in the variable `cursor`."""
        joins = [(join, len(join.paths)) for join in (broken, ended, self._calls[-1][1])]

        def turn() -> None:
            for join, count in joins:  # Forget the paths of a translation that is being replaced.
                del join.paths[count:]
            self._turn(use, node, broken, advance())

        self.flow.loop(names_stored([node]) | {cursor}, turn, items)

    def _for(self, use: Use, node: ast.For, broken: Join, ended: Join) -> None:
        flow, cursor, source = self.flow, self.flow.hidden_name(), node.iter
        wrapper = (
            self.value(source.func) if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) else None
        )
        if isinstance(source, ast.Call) and wrapper == Imported("builtins.range"):
            advance = self._range(use, source, cursor, ended)
            return self._repeat(use, node, broken, ended, advance, cursor)
        backwards = wrapper == Imported("builtins.reversed")
        if isinstance(source, ast.Call) and backwards and len(source.args) == 1 and not source.keywords:
            source = source.args[0]
        items = self.collection(source)
        if isinstance(items, tuple):
            for item in items[::-1] if backwards else items:
                self._turn(use, node, broken, item)
            return None
        if isinstance(items, Named):
            window, flow.variables[cursor] = items, NONE

            def next_row() -> Value:
                row = parameters.seek(flow, window, scalar(flow.variables[cursor]), backwards=backwards)
                flow.leave(ended, is_none(row))
                flow.variables[cursor] = row = flow.computed(row, nullable=False)
                return row

            return self._repeat(use, node, broken, ended, next_row, cursor)
        if backwards or not isinstance(items, Scalar) or items.cls not in (Class.LIST, Class.NONE):
            raise Mistyped(f"Looping over {describe(items)} is not compiled. Use a window, a range, a tuple or a list.")
        listed = use.of(items)
        slots = {field.name: flow.slot(field.type, nullable=True) for field in listed.type.fields}
        struct = Fields("An item of this list", {name: of_column(slot) for name, slot in slots.items()})
        each = Loop((), listed, [slot.index for slot in slots.values()])
        return self._repeat(use, node, broken, ended, lambda: struct, items=each)

    def _range(self, use: Use, call: ast.Call, cursor: str, ended: Join) -> Callable[[], Value]:
        flow, (given, by_name) = self.flow, self._arguments(call)
        if by_name or not 1 <= len(given) <= 3:
            raise Mistyped("Write range(stop), range(start, stop) or range(start, stop, step).")
        given = [constant(0), *given] if len(given) == 1 else given
        start, stop, step = (
            flow.computed(flow.present(each, use.sql, Class.INT)) for each in [*given, constant(1)][:3]
        )
        if not isinstance(step.known, int) or not step.known:
            raise Mistyped("Write the step of a range as a constant that is not 0.")
        flow.variables[cursor], past = start, Function.GREATER_OR_EQUAL if step.known > 0 else Function.LESS_OR_EQUAL

        def next_number() -> Value:
            number = scalar(flow.variables[cursor])
            flow.leave(ended, operations.compare(past, number.expression, stop.expression, use.sql))
            flow.variables[cursor] = flow.computed(arithmetic.binary(flow, ast.Add(), number, step, use.sql))
            return number

        return next_number

    def _fold(self, name: str, items: ast.GeneratorExp, start: Value) -> Value:
        """`sum`, `any` or `all`, as the loop that it stands for."""
        (each, *others), result = items.generators, self.flow.hidden_name()
        if others or each.is_async:
            raise Mistyped("Only one `for` is compiled here. Write the loops out.")
        total = ast.Name(result, ast.Store())
        step: ast.stmt = ast.AugAssign(total, ast.Add(), items.elt)
        if name != "builtins.sum":
            is_any = name == "builtins.any"
            decided: list[ast.stmt] = [ast.Assign([total], ast.Constant(is_any)), ast.Break()]
            step = ast.If(items.elt if is_any else ast.UnaryOp(ast.Not(), items.elt), decided, [])
        for test in reversed(each.ifs):
            step = ast.If(test, [step], [])
        own, before = names_stored([each.target]), dict(self.flow.variables)
        self.flow.variables[result] = start
        if not self._calls:
            raise Mistyped("A loop is compiled only in a function.")
        self._block([ast.fix_missing_locations(ast.copy_location(ast.For(each.target, each.iter, [step], []), items))])
        kept = {name: value for name, value in self.flow.variables.items() if name not in own}
        self.flow.variables = kept | {name: before[name] for name in own & before.keys()}
        return self._result(result)


def _is_find(statement: object) -> bool:
    return isinstance(statement, Find)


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
