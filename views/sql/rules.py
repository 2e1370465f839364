"""INSERT INTO: a posting rule for each SELECT, from a stream into a stream or a window."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlglot import exp

from postline.views.events import Op
from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.procedures import Parameter, Procedure
from postline.views.plan.program import Element, Rule
from postline.views.plan.types import TEXT
from postline.views.sql import operations
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.conversions import NULL, UNKNOWN, is_faulty, store
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.modules.bindings import redirected
from postline.views.sql.modules.instance import full_names
from postline.views.sql.outputs import Branch, Output
from postline.views.sql.parts import Parts
from postline.views.sql.queries import plan_query
from postline.views.sql.selection import Stage, Write
from postline.views.sql.source import Abandoned, Name, Refusal
from postline.views.sql.statements import Insert

_OPS = {op.name.lower(): op for op in (Op.UPSERT, Op.INSERT, Op.UPDATE, Op.DELETE)}
_OP = -1  # Stands for `_op` among the indexes of a target's columns.
_Targets = defaultdict[str, set[str]]  # By the declared element whose records cause the rows.


class Rules:
    def __init__(self, catalog: Catalog) -> None:
        self._rules: list[Rule] = []
        self._procedures: list[Procedure] = []
        self._catalog = catalog
        self._targets: _Targets = defaultdict(set)
        self._unbounded: _Targets = defaultdict(set)  # Only those that have no max_depth.

    @property
    def all(self) -> list[Rule]:
        return [replace(rule, max_depth=self._max_depth(rule.select.source, rule.target)) for rule in self._rules]

    @property
    def procedures(self) -> list[Procedure]:
        return [replace(each, parameters=tuple(self._bounded(each))) for each in self._procedures]

    def _bounded(self, procedure: Procedure) -> Iterator[Parameter]:
        for each in procedure.parameters:
            yield replace(each, max_depth=self._max_depth(procedure.source, each.element)) if each.is_written else each

    def _max_depth(self, source: str, target: str) -> int | None:
        depth = self._catalog.depths.get(target)
        return depth if depth is not None and self._closes_loop(source, target, self._targets) else None

    def add_procedure(self, procedure: Procedure) -> None:
        """Its targets have been connected."""
        self._procedures.append(procedure)

    def connect(self, source: str, target: str) -> str | None:
        """Note that records of one element write another, or else say why they may not."""
        is_bounded = target in self._catalog.depths
        if not is_bounded and self._closes_loop(source, target, self._unbounded):
            return (
                f"This rule makes {target} feed itself. Say how many rounds deep it may go, by declaring "
                f"{target} WITH (max_depth = n)."
            )
        for origin in self._catalog.origins[source]:
            self._targets[origin].add(target)
            self._unbounded[origin].update(() if is_bounded else (target,))
        return None

    def add(self, insert: Insert) -> None:
        catalog = self._catalog
        target, branches = None, []
        with catalog.faults.recovering():
            target = _target(insert, catalog)
        with catalog.faults.recovering():
            branches = plan_query(
                insert.query, Parts(catalog, target.name if target else insert.target.text, insert.target.span)
            )
        if target is None:
            raise Abandoned
        self._add_branches(insert, target, branches)

    def add_writes(self) -> None:
        """Those of the statements that have been planned since this was last called."""
        writes, self._catalog.writes = self._catalog.writes, []
        for write, branch in writes:
            with self._catalog.faults.recovering():
                insert = Insert(self._file(write), None, exp.Null())
                target = _target(redirected(insert), self._catalog)
                if target.is_window:
                    cure = "Write to a stream, and INSERT its records INTO the window."
                    raise Refusal(insert.target.span, f"WRITE feeds a stream, and {target.name} is a window. {cure}")
                columns = redirected(insert).columns or [Name(column.name, write.span) for column in target.columns]
                if write.stage is Stage.COLUMN and not write.is_input:  # It gives only the columns so far.
                    columns = columns[: len(branch.outputs)]
                self._add_branches(replace(insert, columns=columns), target, [branch])

    def _file(self, write: Write) -> Name:
        """The physical file, if a stream has its name, and otherwise the logical one."""
        known = {name.span for name in full_names(write.files) if name.folded in self._catalog.spellings}
        return next((name for name in reversed(write.files) if name.span in known), write.files[-1])

    def _add_branches(self, insert: Insert, target: Element, branches: Iterable[Branch]) -> None:
        catalog, indexes = self._catalog, _filled_columns(insert, target)
        for branch in branches:
            with catalog.faults.recovering():
                rule = _plan_rule(branch, target, indexes, insert)
                if complaint := self.connect(rule.select.source, target.name):
                    raise Refusal(insert.target.span, complaint)
                self._rules.append(rule)

    def fed_by(self, origins: Iterable[str]) -> set[str]:
        """The declared elements that a record of these reaches through one or more rules."""
        return _reached(origins, self._targets)

    def _closes_loop(self, source: str, target: str, targets: _Targets) -> bool:
        return not self._catalog.origins[source].isdisjoint({target, *_reached([target], targets)})


def _reached(origins: Iterable[str], targets: _Targets) -> set[str]:
    reached: set[str] = set()
    pending = list(origins)
    while pending:
        new = targets[pending.pop()] - reached
        reached |= new
        pending += new
    return reached


def _target(insert: Insert, catalog: Catalog) -> Element:
    target, span = catalog.find(insert.target), insert.target.span
    if target.sources:
        raise Refusal(
            span, f"{target.name} is a view, whose rows are computed. Add a UNION ALL to it, or use a STREAM."
        )
    if target.key and not target.is_window:
        raise Refusal(
            span, f"The PRIMARY KEY of {target.name} is for records from outside. INSERT INTO a stream without one."
        )
    return target


def _filled_columns(insert: Insert, target: Element) -> list[int]:
    if insert.columns is None:
        return list(range(len(target.columns)))
    indexes: list[int] = []
    for name in insert.columns:
        if (index := _OP if target.is_window and name.folded == "_op" else column_index(target, name)) in indexes:
            raise Refusal(name.span, f"The column {name} is listed twice. Keep one.")
        indexes.append(index)
    return indexes


def _plan_rule(branch: Branch, target: Element, indexes: list[int], insert: Insert) -> Rule:
    rows, catalog = branch.rows, branch.rows.parts.catalog
    if rows.source.is_window:
        what = "A SELECT that aggregates or ranks" if rows.is_summary else rows.source.name
        raise Refusal(
            branch.span,
            f"{'What this SELECT reads' if rows.source.part_of and not rows.is_summary else what} is a window, and a "
            "rule reads a stream. SELECT from a stream and JOIN it, or from changes(window).",
        )
    if (
        target.is_window
        and insert.columns is None
        and [o.name.folded for o in branch.outputs[len(indexes) :]] == ["_op"]
    ):
        indexes = [*indexes, _OP]
    if len(branch.outputs) != len(indexes):
        names = ", ".join("_op" if index == _OP else target.columns[index].name for index in indexes)
        raise Refusal(branch.span, f"This SELECT has {len(branch.outputs)} columns, for {len(indexes)}: {names}.")
    catalog.spend(len(target.columns), branch.span)
    outputs = dict(zip(indexes, branch.outputs, strict=True))
    op = _op_code(outputs.pop(_OP)) if _OP in outputs else integer(Op.UPSERT.value)
    sets_all = op in (integer(Op.UPSERT.value), integer(Op.INSERT.value))
    needed = [n for n, column in enumerate(target.columns) if not column.nullable and (sets_all or n in target.key)]
    if absent := [target.columns[index].name for index in needed if index not in outputs]:
        raise Refusal(insert.target.span, f"This rule leaves out {', '.join(absent)}, declared NOT NULL. Give a value.")
    values: list[Expression] = [Literal(None, column.type) for column in target.columns]
    for index, output in outputs.items():
        column = target.columns[index]
        if column.type == UNKNOWN or is_faulty(output.value):
            continue
        if isinstance(output.value, Literal) and output.value.nullable and index in needed:
            catalog.faults.add(output.span, f"{column.name} is declared NOT NULL. Give a value.")
        try:
            values[index] = store(output.value, column.type, output.spelling)
        except Mistyped as error:
            catalog.faults.add(output.span, str(error))
    if target.is_window:
        return Rule(target.name, rows.select((*values, op)), tuple(sorted(outputs)))
    return Rule(target.name, rows.select(values))


def _op_code(output: Output) -> Expression:
    value, sql = output.value, str(output.span)
    if is_faulty(value):
        return value
    if value.type != TEXT or (isinstance(value, Literal) and value.value not in _OPS):
        hint = did_you_mean(str(value.value), _OPS) if isinstance(value, Literal) else ""
        raise Refusal(output.span, f"_op is 'upsert', 'insert', 'update' or 'delete'.{hint}")
    if isinstance(value, Literal):
        return integer(_OPS[str(value.value)].value)
    codes = [
        (operations.compare(Function.EQUAL, value, Literal(word, TEXT), sql), integer(op.value))
        for word, op in _OPS.items()
    ]
    return operations.case(codes, NULL, sql)
