"""The walk over loops. One over a tuple is written out, and any other keeps its place in a hidden variable."""

import ast
from collections.abc import Callable, Sequence

from postline.views.plan.expressions import Function
from postline.views.plan.procedures import Loop
from postline.views.rules import arithmetic, parameters
from postline.views.rules.builtins import Use
from postline.views.rules.calls import Calls
from postline.views.rules.flow import Join, inverse, is_none
from postline.views.rules.library import Imported, Library
from postline.views.rules.module import Module, names_stored
from postline.views.rules.values import NONE, Class, Fields, Named, Scalar, Value, constant, describe, of_column, scalar
from postline.views.sql import operations
from postline.views.sql.literals import Mistyped


class Loops(Calls):
    def __init__(self, library: Library, module: Module) -> None:
        super().__init__(library, module)
        self._calls: list[tuple[ast.FunctionDef, Join]] = []
        self._loops: list[tuple[Join, Join]] = []  # Where `break` and `continue` go.

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        raise NotImplementedError

    def _assign(self, use: Use, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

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
        self._learn(test, True)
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
