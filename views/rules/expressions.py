"""The walk over a function's expressions. Whatever has an effect, or may be skipped, becomes statements on the way."""

import ast
import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Expression
from postline.views.plan.types import Column
from postline.views.rules import arithmetic, parameters
from postline.views.rules.builtins import ATTRIBUTES, Build, Use, joined_text, sliced
from postline.views.rules.flow import Flow, inverse
from postline.views.rules.library import CURE, Definition, Imported, Library
from postline.views.rules.module import Module
from postline.views.rules.values import (
    EXACT,
    NONE,
    Class,
    Fields,
    Named,
    Scalar,
    Unusable,
    Value,
    column_named,
    constant,
    describe,
    scalar,
)
from postline.views.sql import operations
from postline.views.sql.limits import PROGRAM_SIZE_MAX
from postline.views.sql.literals import Mistyped

SIZE_MAX = 20_000  # Of one rule: its statements and expressions, for each time that they are translated.
DEPTH_MAX = 60  # Of those, inside one another and through helpers.


class Expressions:
    def __init__(self, library: Library, module: Module) -> None:
        self.flow, self.size = Flow(), 0
        self._library, self._module, self._depth = library, module, 0
        self._locals: set[str] = set()

    def _call(self, use: Use, node: ast.Call) -> Value:
        raise NotImplementedError

    @contextmanager
    def _at(self, node: ast.expr | ast.stmt) -> Iterator[Use]:
        """Faults in the block are this node's."""
        module = self._module
        self.size, self._depth = self.size + 1, self._depth + 1
        try:
            if self.size > SIZE_MAX or self._depth > DEPTH_MAX:
                limits = f"{SIZE_MAX:,} operations, or {DEPTH_MAX} inside one another"
                raise Mistyped(f"With its helpers written out, this has over {limits}.")
            self._library.size += 1
            if self._library.size > PROGRAM_SIZE_MAX:
                raise Mistyped(f"The program's Python has over {PROGRAM_SIZE_MAX:,} operations.")
            yield Use(self.flow, module.spelling(node))
        except Mistyped as error:
            raise module.refusal(node, f"{error} {CURE}") from None
        finally:
            self._depth -= 1

    @contextmanager
    def _within(self, module: Module, local_names: set[str]) -> Iterator[None]:
        """The names of another function, or of a file's top level."""
        outer = self._module, self._locals, self.flow.variables
        self._module, self._locals, self.flow.variables = module, local_names, {}
        try:
            yield
        finally:
            self._module, self._locals, self.flow.variables = outer

    def value(self, node: ast.expr) -> Value:
        with self._at(node) as use:
            match node:
                case ast.Constant(value):
                    return constant(value)
                case ast.Name(name):
                    return self._named(name)
                case ast.Tuple(items):
                    return tuple(self.flow.kept(self.value(item)) for item in items)
                case ast.Attribute(owner, name):
                    return self._attribute(use, self.value(owner), name)
                case ast.BinOp(left, operator, right):
                    return arithmetic.binary(self.flow, operator, self.value(left), self.value(right), use.sql)
                case ast.UnaryOp(ast.Not(), operand):
                    return Scalar(inverse(self.condition(operand)), Class.BOOL)
                case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                    given = self.flow.present(self.value(operand), use.sql, *EXACT, Class.FLOAT, Class.TIMEDELTA)
                    negated = given.holding(operations.negate(given.expression, use.sql))
                    return negated if isinstance(sign, ast.USub) else given
                case ast.BoolOp():
                    return self._connective(node, as_truth=False)
                case ast.Compare():
                    return self._comparison(use, node)
                case ast.IfExp():
                    return self._choice(node)
                case ast.JoinedStr():
                    return self.text(node)
                case ast.Subscript():
                    return self._subscript(use, node)
                case ast.Call():
                    return self._call(use, node)
            cure = " Use a tuple, or keep rows in a window." if isinstance(node, ast.List | ast.Dict | ast.Set) else ""
            raise Mistyped(f"This kind of expression is not compiled.{cure}")

    def collection(self, node: ast.expr) -> Value:
        """Where it is only looked through, a list that is written in place does as well as a tuple."""
        return self.value(ast.copy_location(ast.Tuple(node.elts), node) if isinstance(node, ast.List) else node)

    def condition(self, node: ast.expr) -> Expression:
        with self._at(node):
            value = self._connective(node, as_truth=True) if isinstance(node, ast.BoolOp) else self.value(node)
            return self._truth(self.flow.kept(value))

    def _learn(self, test: ast.expr, holds: bool) -> None:
        """Where a test has come out so, some variables are not None."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._learn(operand, not holds)
            case ast.BoolOp(operator, terms) if isinstance(operator, ast.And) == holds:
                for term in terms:
                    self._learn(term, holds)
            case ast.Compare(ast.Name() as name, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
                self._learn(name, isinstance(operator, ast.IsNot) == holds)
            case ast.Name(name) if holds:
                self.flow.note_present(name)

    def _truth(self, value: Value) -> Expression:
        return arithmetic.truth(self.flow, parameters.seek(self.flow, value) if isinstance(value, Named) else value)

    def text(self, node: ast.expr, *, is_reason: bool = False) -> Scalar:
        with self._at(node) as use:
            parts = []
            for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
                if isinstance(part, ast.FormattedValue) and (part.format_spec or part.conversion != -1):
                    raise Mistyped("A format or a conversion in an f-string is not compiled.")
                parts.append(self.value(part.value if isinstance(part, ast.FormattedValue) else part))
            return joined_text(use, parts, is_reason=is_reason)

    def _named(self, name: str) -> Value:
        if name in self.flow.variables:
            return _usable(self.flow.variables[name], name)
        if name in self._locals:
            raise Mistyped(f"{name} may have no value here. Give it one on every path, or before the loop.")
        found = self._library.resolve(self._module, name)
        if found == Imported(f"builtins.{name}") and not hasattr(builtins, name):
            raise Mistyped(f"{name} is not defined.{did_you_mean(name, [*self._locals, *self._module.bindings])}")
        return self._global(found, name)

    def _global(self, found: Definition | Imported | None, name: str) -> Value:
        if found is None:
            raise Mistyped(f"Only running the file would tell what {name} is. Define or import it once, by name.")
        if isinstance(found, Definition) and isinstance(found.node, ast.expr):
            with self._within(found.module, set()):
                return self.value(found.node)
        return found

    def _attribute(self, use: Use, owner: Value, name: str) -> Value:
        if isinstance(owner, Imported):
            return self._global(self._library.member(owner, name), name)
        if isinstance(owner, Fields):
            columns = [Column(title, value.expression.type) for title, value in owner.values.items()]
            return owner.values[columns[column_named(columns, owner.title, name)].name]
        if isinstance(owner, Scalar):
            if owner.window:
                return parameters.read(use, owner, owner.window.element, name)
            owner = self.flow.present(owner, use.sql, owner.cls)
            return member(ATTRIBUTES.get(owner.cls, {}), owner, name)(use, owner)
        raise Mistyped(f"{name} of {describe(owner)} is not compiled.")

    def _result(self, name: str) -> Value:
        return _usable(self.flow.variables.pop(name), "this")

    def _connective(self, node: ast.BoolOp, *, as_truth: bool) -> Value:
        flow, result = self.flow, self.flow.hidden_name()
        with flow.joining() as decided:
            for term in node.values:
                value = flow.kept(Scalar(self.condition(term), Class.BOOL) if as_truth else self.value(term))
                if term is not node.values[-1]:
                    holds, is_or = self._truth(value), isinstance(node.op, ast.Or)
                    flow.leave(decided, holds if is_or else inverse(holds), {result: value})
                    self._learn(term, not is_or)
            flow.variables[result] = value
        return self._result(result)

    def _comparison(self, use: Use, node: ast.Compare) -> Value:
        flow, result = self.flow, self.flow.hidden_name()
        left = flow.kept(self.value(node.left))
        with flow.joining() as decided:
            for operator, operand in zip(node.ops, node.comparators, strict=True):
                if isinstance(operator, ast.In | ast.NotIn):
                    items = ast.copy_location(ast.List(operand.elts), operand) if isinstance(operand, ast.Set) else None
                    right = flow.kept(self.collection(items or operand))
                else:
                    right = flow.kept(self.value(operand))
                holds, left = arithmetic.comparison(flow, operator, left, right, use.sql), right
                if operand is not node.comparators[-1]:
                    flow.leave(decided, inverse(holds), {result: constant(False)})
            flow.variables[result] = flow.computed(Scalar(holds, Class.BOOL))
        return self._result(result)

    def _choice(self, node: ast.IfExp) -> Value:
        flow, result = self.flow, self.flow.hidden_name()
        with flow.joining() as chosen:
            with flow.when(self.condition(node.test)) as is_reached:
                if is_reached:
                    self._learn(node.test, True)
                    flow.leave(chosen, also={result: flow.kept(self.value(node.body))})
            self._learn(node.test, False)
            flow.leave(chosen, also={result: flow.kept(self.value(node.orelse))})
        return self._result(result)

    def _subscript(self, use: Use, node: ast.Subscript) -> Value:
        owner, index = self.value(node.value), node.slice
        if isinstance(index, ast.Slice) and index.step is None:
            start, stop = (self.value(end) if end else NONE for end in (index.lower, index.upper))
            return sliced(use, owner, start, stop)
        if isinstance(owner, tuple):
            place = scalar(self.value(index), Class.INT).known
            if isinstance(place, int) and -len(owner) <= place < len(owner):
                return _usable(owner[place], "this")
        raise Mistyped("Only a slice of text, and a constant place in a tuple, are compiled.")


def _usable(value: Value, name: str) -> Value:
    if isinstance(value, Unusable):
        raise Mistyped(f"The type of {name} depends on the path taken: {value.why}. Keep to one type, and None.")
    return value


def member(members: Mapping[str, Build], owner: Value, name: str) -> Build:
    if name in members:
        return members[name]
    cure = f" These are: {', '.join(members)}." if members else ""
    if name in ("upper", "lower"):
        cure = f" Use {name.upper()} in a view."
    elif name == "update":
        cure = " Assign to the row's column: row.quantity = 0."
    elif name == "quantize":
        cure = " Write Decimal(x).quantize(...)."
    raise Mistyped(f"{name} of {describe(owner)} is not compiled.{cure}")
