"""Runs the statements while compiling, to find what they leave in each column, and when each WRITE is reached."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from postline.views.logic import functions
from postline.views.logic.choices import Leaf, Tree, choice, leaves, over, reached
from postline.views.logic.columns import column_value, fitted
from postline.views.logic.conditions import condition
from postline.views.logic.passage import Node, Passage, nodes, tokens
from postline.views.logic.values import Calendar, Values, refused_cast
from postline.views.logic.writes import read_settings
from postline.views.plan.expressions import Expression, Function
from postline.views.sql import operations
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import is_faulty
from postline.views.sql.limits import BRANCHES_MAX, NESTING_MAX
from postline.views.sql.selection import Shape, Stage, Write
from postline.views.sql.source import Abandoned, Name, Refusal, Span

_VERDICT = -1  # Stands among the columns for whether a SELECT or a SKIP was reached.
_Layer = dict[int, Tree]  # What one block assigns, by column from 0.


@dataclass(frozen=True)
class OwnColumn:
    """The column that COLUMN names. `before` is its value if nothing is assigned."""

    shape: Shape
    before: Expression | None


class Statements:
    def __init__(
        self, binder: Binder, passage: Passage, calendar: Calendar, own: OwnColumn, stage: Stage | None, *, skips: bool
    ) -> None:
        """If it `skips`, a filter's leaves drop the record, and otherwise they keep it."""
        self._binder, self._passage, self._stage, self._skips = binder, passage, stage, skips
        self._values = Values(binder, passage, calendar, self._read_column, functions.call)
        self._span = passage.between(len(passage.text) - len(passage.text.lstrip()), len(passage.text))
        earlier = binder.selection.columns
        self._own = len(earlier)
        self._shapes = [*(column.shape for column in earlier), own.shape]
        self._before = [*(column.value for column in earlier), own.before]
        self._layers: list[_Layer] = []
        self._guards: list[tuple[Expression, bool]] = []  # Each condition around this statement, and how it came out.
        self._has_fault = False

    def run(self, block: Node) -> None:
        """Overwrite the earlier columns, and add the WRITEs, of the binder's SELECT."""
        self._layers = [self._block(block)]
        if self._has_fault:
            raise Abandoned
        changed = {index: self.column(index) for index in self._layers[0] if 0 <= index < self._own}
        for index, value in changed.items():
            self._binder.overwrite(index, value)

    @property
    def keeps(self) -> Expression:
        if (verdict := self._assigned(_VERDICT)) is None:
            return operations.TRUE
        return operations.inverse(reached(verdict)) if self._skips else reached(verdict)

    def column(self, index: int | None = None) -> Expression:
        """As it stands now. With no index, the one that COLUMN names."""
        index = self._own if index is None else index
        if (before := self._before[index]) and is_faulty(before):
            raise Abandoned
        if (assigned := self._assigned(index)) is None and before:
            self._binder.spend(before, self._span)
            return before
        return self._spent(column_value(assigned, Leaf(before, self._span), self._shapes[index]), self._span)

    def _assigned(self, index: int) -> Tree:
        return reduce(lambda earlier, layer: over(layer.get(index), earlier), self._layers, None)

    def _spent(self, value: Expression, span: Span) -> Expression:
        self._binder.spend(value := self._binder.bounded(value, span), span)
        return value

    def _block(self, block: Node) -> _Layer:
        layer: _Layer = {}
        self._layers.append(layer)
        depth = len(self._layers), len(self._guards)
        for statement in nodes(block):
            is_sound = False
            with self._binder.catalog.faults.recovering():
                self._statement(statement, layer)
                is_sound = True
            self._has_fault |= not is_sound
            del self._layers[depth[0] :], self._guards[depth[1] :]
        return self._layers.pop()

    def _statement(self, node: Node, layer: _Layer) -> None:
        if node.data == "write":
            self._write(node)
            return
        effects = {"branch": self._branch, "assignment": self._assignment, "verdict": self._verdict}[node.data](node)
        if _VERDICT in effects and _VERDICT in layer:
            raise self._passage.refusal(node, "A filter is one SELECTIF, SKIPIF or IF. Join conditions with AND or OR.")
        for index, tree in effects.items():
            layer[index] = over(tree, layer.get(index))
            self._binder.catalog.spend(sum(1 for _ in leaves(tree)), self._passage.span(node))

    def _branch(self, node: Node) -> _Layer:
        if len(self._layers) > NESTING_MAX:
            raise self._passage.refusal(node, f"IFs are nested over {NESTING_MAX} deep here. ELSE IF does not count.")
        arms: list[tuple[Expression, _Layer]] = []
        otherwise: _Layer = {}
        for test, block in _arms(node):
            if test is None:
                otherwise = self._block(block)
                break
            holds = self._spent(condition(self._values, test), self._passage.span(test))
            self._guards.append((holds, True))
            arms.append((holds, self._block(block)))
            self._guards[-1] = holds, False
        changed = dict.fromkeys(index for layer in (*(layer for _, layer in arms), otherwise) for index in layer)
        return {n: choice([(holds, layer.get(n)) for holds, layer in arms], otherwise.get(n)) for n in changed}

    def _verdict(self, node: Node) -> _Layer:
        span = self._passage.span(node)
        if not (tests := nodes(node)):
            if len(self._layers) == 1:
                raise self._passage.refusal(node, f"{span} stands only inside an IF. Write {str(span).upper()}IF(...).")
            return {_VERDICT: Leaf(None, span)}
        return {_VERDICT: choice([(self._spent(condition(self._values, tests[0]), span), Leaf(None, span))], None)}

    def _assignment(self, node: Node) -> _Layer:
        *casts, target, _ = tokens(node)
        for cast in casts:
            if cast.upper() != "<NODTF>":
                raise self._passage.refusal(cast, refused_cast(cast.upper()))
        index = self._own if target.type == "COLUMN" else self._index(target, self._passage.span(target))
        [given] = nodes(node)
        span = self._passage.span(given)
        self._values.take_found()
        value = self._values.operand(given)
        with self._values.at(given) as sql:
            leaf = Leaf(self._spent(fitted(value, self._shapes[index], sql, undated=bool(casts)), span), span)
        found = self._values.take_found()
        return {index: choice([(operations.logic(Function.AND, found), leaf)], Leaf(None, span)) if found else leaf}

    def _index(self, written: str, span: Span) -> int:
        digits, is_open = written[len("COL.") :].lstrip("0"), self._binder.selection.is_open
        if digits and len(digits) < 10 and int(digits) <= self._own + is_open:
            return int(digits) - 1
        count = f"This is column {self._own + 1}" if is_open else f"This SELECT has {self._own} here"
        raise Refusal(span, f"There is no {span} yet. Columns count from 1. {count}.")

    def _read_column(self, node: Node) -> Expression:
        span = self._passage.span(node)
        index = self._index(tokens(node)[0], span)
        if self._before[index] is None and self._assigned(index) is None and not self._has_fault:
            cure = "Give it one, as in logic($$ ... $$, SUM(amount))."
            raise Refusal(span, f"{span} is this column, which has no value yet. {cure}")
        return self.column(index)

    def _write(self, node: Node) -> None:
        selection, span = self._binder.selection, self._passage.span(node)
        settings = read_settings(node, self._passage)
        if self._stage is None:
            raise Refusal(span, "WRITE stands only in a logic() that is a whole column, WHERE or QUALIFY.")
        if len(selection.writes) == BRANCHES_MAX - 1:
            raise Refusal(span, f"A SELECT has fewer than {BRANCHES_MAX} WRITEs. Split it.")
        guards = [holds if outcome else operations.inverse(holds) for holds, outcome in self._guards]
        is_reached = self._spent(operations.logic(Function.AND, [*guards, self.keeps]), span)
        if settings.writes_input:
            scope = self._binder.scope
            row = [value for _, value in scope.expand(Name(scope.members[0].alias, span))]
        else:
            has_own = self._before[self._own] is not None or self._assigned(self._own) is not None
            row = [self.column(index) for index in range(self._own + has_own)]
        self._binder.catalog.spend(len(row), span)
        selection.writes.append(Write(span, is_reached, row, settings.files, settings.writes_input, self._stage))


def _arms(branch: Node) -> Iterator[tuple[Node | None, Node]]:
    """Each condition and its block, down a chain of ELSE IFs. The last ELSE has no condition."""
    while True:
        test, block, *rest = nodes(branch)
        yield test, block
        if not rest:
            return
        if [statement.data for statement in nodes(rest[0])] != ["branch"]:
            yield None, rest[0]
            return
        [branch] = nodes(rest[0])
