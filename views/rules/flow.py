"""The statements so far, and what each variable stands for at the point that they have reached.

Each assignment takes a new slot, so a variable has the type of its latest value. Where paths join, each moves its
value to a slot that can hold them all. A loop is translated again until the slots at its head hold what comes round.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count

from postline.views.plan.expressions import ColumnRef, Expression, Literal
from postline.views.plan.procedures import Assign, Leave, Loop, Raise, Scope, Statement, When
from postline.views.plan.types import DIGITS_MAX, Column, Kind, Type, decimal
from postline.views.rules.values import EXACT, Class, Scalar, Unusable, Value, constant, describe, scalar
from postline.views.sql import operations
from postline.views.sql.conversions import common_type, convert

Variables = dict[str, Value]


class Unreachable(Exception):
    """This path goes no further. Whatever opened it goes on with the next."""


@dataclass
class Join:
    label: int
    paths: list[tuple[list[Assign], Variables]] = field(default_factory=list)


class Flow:
    def __init__(self) -> None:
        self.slots: list[Column] = []
        self.statements: list[Statement] = []
        self.variables: Variables = {}
        self._numbers = count()

    def hidden_name(self) -> str:
        return f"<{next(self._numbers)}>"

    def slot(self, kind: Type, nullable: bool) -> ColumnRef:
        self.slots.append(Column(f"${len(self.slots)}", kind, nullable))
        return ColumnRef(len(self.slots) - 1, kind, nullable)

    def computed(self, value: Scalar, *, nullable: bool = True) -> Scalar:
        """Compute it here, once."""
        if isinstance(value.expression, Literal):
            return value
        slot = self.slot(value.expression.type, nullable and value.expression.nullable)
        self.statements.append(Assign(slot.index, value.expression))
        return value.holding(slot)

    def kept(self, value: Value) -> Value:
        """As `computed`, for whatever a variable can stand for."""
        if isinstance(value, tuple):
            return tuple(map(self.kept, value))
        return self.computed(scalar(value)) if isinstance(value, Scalar) else value

    def present(self, value: Value, spelling: str, *classes: Class) -> Scalar:
        """Where Python would raise an exception for a None, the event is rejected."""
        if not (given := scalar(value, *classes)).expression.nullable:
            return given
        given = self.computed(given)
        with self.when(is_none(given)) as is_reached:
            if is_reached:
                self.fail(constant(f"{spelling} meets a None").expression)
        return self.computed(given, nullable=False)

    def note_present(self, name: str) -> None:
        if isinstance(value := self.variables.get(name), Scalar) and isinstance(value.expression, ColumnRef):
            self.variables[name] = value.holding(replace(value.expression, nullable=False))

    def fail(self, reason: Expression) -> None:
        self.statements.append(Raise(reason))
        raise Unreachable

    @contextmanager
    def _nested(self, body: list[Statement]) -> Iterator[None]:
        outer, self.statements = self.statements, body
        try:
            with suppress(Unreachable):
                yield
        finally:
            self.statements = outer

    @contextmanager
    def when(self, condition: Expression) -> Iterator[bool]:
        """Says whether the block can run at all. If so, it must end by leaving or failing."""
        if isinstance(condition, Literal):
            yield bool(condition.value)
            return
        before, body = dict(self.variables), list[Statement]()
        self.statements.append(When(condition, body))
        with self._nested(body):
            yield True
        self.variables = before

    def leave(self, join: Join, condition: Expression = operations.TRUE, also: Variables | None = None) -> None:
        with self.when(condition) as is_reached:
            if is_reached:
                join.paths.append((moves := list[Assign](), self.variables | (also or {})))
                self.statements.append(Leave(join.label, moves))
                raise Unreachable

    @contextmanager
    def joining(self) -> Iterator[Join]:
        """The end of the block is one of the paths."""
        join, body = Join(next(self._numbers)), list[Statement]()
        self.statements.append(Scope(join.label, body))
        with self._nested(body):
            yield join
            self.leave(join)
        if not join.paths:
            raise Unreachable
        self.variables = {}
        for name, first in join.paths[0][1].items():
            if any(name not in variables for _, variables in join.paths):
                continue
            values = [variables[name] for _, variables in join.paths]
            self.variables[name] = merged = first if values.count(first) == len(values) else self._place_for(values)
            for (moves, _), value in zip(join.paths, values, strict=True):
                moves += _moves(merged, value)

    def loop(self, assigned: Collection[str], turn: Callable[[], None], items: Loop | None = None) -> None:
        """`turn` translates one turn, and may be called several times. Only a loop over `items` ends by itself."""
        before, slot_count = self.variables, len(self.slots)
        seen = {name: [before[name]] for name in sorted(assigned) if name in before}
        while True:
            del self.slots[slot_count:]
            head = {name: self._place_for(values, widely=len(values) > 1) for name, values in seen.items()}
            self.variables, body, unfit = before | head, list[Statement](), False
            with self._nested(body):
                turn()
                for name, place in head.items():
                    if _holds(place, value := self.variables.get(name, Unusable("it may have no value"))):
                        body += _moves(place, value)
                    else:
                        seen[name], unfit = [place, value], True
            if not unfit:
                break
        self.statements += [move for name, place in head.items() for move in _moves(place, before[name])]
        self.statements.append(replace(items, body=body) if items else Loop(body))
        self.variables = before | head
        if items is None:
            raise Unreachable

    def _place_for(self, values: Sequence[Value], *, widely: bool = False) -> Value:
        """New slots, which can hold any of these. A sum that grows in a loop takes all the digits at once."""
        first = values[0]
        tuples = [value for value in values if isinstance(value, tuple)]
        if len(tuples) == len(values) and len({*map(len, tuples)}) == 1:
            return tuple(self._place_for(items, widely=widely) for items in zip(*tuples, strict=True))
        scalars = [value for value in values if isinstance(value, Scalar)]
        typed = [value for value in scalars if value.cls is not Class.NONE]
        if not typed and values.count(first) == len(values):
            return first
        if len(scalars) < len(values) or (cls := common_class(typed)) is None:
            why = f"it may be {' or '.join(dict.fromkeys(map(describe, values)))}"
            return next((value for value in values if isinstance(value, Unusable)), Unusable(why))
        kind = common_type([value.expression for value in typed])
        if widely and kind.kind is Kind.DECIMAL:
            kind = decimal(DIGITS_MAX, kind.scale)
        return Scalar(self.slot(kind, any(value.expression.nullable for value in scalars)), cls, typed[0].window)


def common_class(values: Sequence[Scalar]) -> Class | None:
    classes = {value.cls for value in values}
    if len(classes) > 1:
        return Class.NUMBER if classes <= {*EXACT} else None
    is_alike = len({(value.window, value.expression.type.fields) for value in values}) == 1
    return values[0].cls if is_alike else None


def is_none(value: Scalar) -> Expression:
    expression = value.expression
    if isinstance(expression, Literal) or not expression.nullable:
        return constant(expression.nullable).expression
    return operations.is_null(expression)


def inverse(condition: Expression) -> Expression:
    return constant(not condition.value).expression if isinstance(condition, Literal) else operations.inverse(condition)


def _holds(place: Value, value: Value) -> bool:
    if isinstance(place, tuple) and isinstance(value, tuple) and len(place) == len(value):
        return all(map(_holds, place, value))
    if isinstance(place, Scalar) and isinstance(value, Scalar) and place.cls is not Class.NONE:
        slot, given = place.expression, value.expression
        if value.cls is Class.NONE or slot.nullable < given.nullable:
            return slot.nullable
        return common_class([place, value]) is place.cls and common_type([slot, given]) == slot.type
    return isinstance(place, Unusable) or place == value


def _moves(place: Value, value: Value) -> list[Assign]:
    if isinstance(place, tuple) and isinstance(value, tuple):
        return [move for pair in zip(place, value, strict=True) for move in _moves(*pair)]
    if isinstance(place, Scalar) and isinstance(value, Scalar) and isinstance(slot := place.expression, ColumnRef):
        return [] if place == value else [Assign(slot.index, convert(value.expression, slot.type, "a variable"))]
    return []
