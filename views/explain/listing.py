"""The plan as text: each element's columns, and the steps by which a row becomes one of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

from postline.views.plan import procedures
from postline.views.plan.expressions import Call, ColumnRef, Expression, Literal
from postline.views.plan.procedures import Body, Statement
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import (
    Aggregate,
    Allocate,
    Filter,
    Grouping,
    Lookup,
    Running,
    Select,
    SortKey,
    Step,
    Unnest,
    flattened,
)
from postline.views.plan.types import Kind


@dataclass(frozen=True)
class Row:
    """What to call each value that an expression can read."""

    names: tuple[str, ...]

    @staticmethod
    def of(element: Element, *, is_qualified: bool = False) -> Row:
        return Row(tuple(f"{element.name}.{c.name}" if is_qualified else c.name for c in element.columns))

    def extended(self, names: Iterable[str]) -> Row:
        return Row((*self.names, *names))

    def spell(self, value: Expression) -> str:
        match value:
            case ColumnRef():
                return self.names[value.index]
            case Literal():
                return _spell_literal(value)
            case Call():
                name = value.body.name if value.body else value.function.name.lower()
                return f"{name}({self.spell_all(value.arguments)})"

    def spell_all(self, values: Iterable[Expression]) -> str:
        return ", ".join(map(self.spell, values))

    def spell_order(self, order: Iterable[SortKey]) -> str:
        return ", ".join(self.spell(key.value) + " descending" * key.descending for key in order)

    def spell_aggregate(self, aggregate: Aggregate) -> str:
        words = ["distinct"] * aggregate.distinct + [self.spell(aggregate.argument) if aggregate.argument else "*"]
        words += [f"{aggregate.distance} back"] if aggregate.distance else []
        words += [f"order by {self.spell_order(aggregate.order)}"] if aggregate.order else []
        words += [f"where {self.spell(aggregate.filter)}"] if aggregate.filter else []
        return f"{aggregate.function.name.lower()}({' '.join(words)})"

    def grouped(self, grouping: Grouping) -> Row:
        return Row((*map(self.spell, grouping.keys), *map(self.spell_aggregate, grouping.aggregates)))


def steps_of(program: Program, select: Select) -> Iterator[tuple[Step, Row, Row]]:
    """Each step, with the row that its expressions read and the row that it passes on."""
    row = Row.of(program[select.source])
    for step in flattened(select.steps):
        reads = row
        match step:
            case Lookup():
                reads = row.extended(Row.of(program[step.window], is_qualified=True).names)
                row = row.extended(map(reads.spell_aggregate, step.aggregates)) if step.aggregates else reads
            case Unnest():
                row = row.extended(field.name for field in step.items.type.fields)
            case Running():
                row = row.extended(f"running {row.spell_aggregate(each)}" for each in step.aggregates)
            case Allocate():
                row = row.extended(f"share of {row.spell(share.amount)}" for share in step.shares)
        yield step, reads, row


def listing(program: Program) -> Iterator[str]:
    for element in program.elements:
        yield f"{element.access.name.lower()} {'window' if element.is_window else 'stream'} {element.name}"
        for index, column in enumerate(element.columns):
            traits = {"NOT NULL": not column.nullable, "key": index in element.key, "hidden": column.hidden}
            yield f"  column {column.name} {column.type}" + "".join(f", {word}" for word, has in traits.items() if has)
        yield from (f"  {line}" for line in _making(program, element))
    for rule in program.rules:
        yield f"rule into {rule.target}" + ("" if rule.max_depth is None else f", at most {rule.max_depth} deep")
        yield from (f"  {line}" for line in _select(program, rule.select))
    for procedure in program.procedures:
        names = ", ".join(parameter.element for parameter in procedure.parameters)
        if isinstance(body := procedure.code, Body):
            yield f"Python rule {procedure.name}({names}) on {procedure.source}"
            record = Row.of(program[procedure.source])
            row = record.extended(slot.name for slot in body.slots[len(record.names) :])
            yield from _statements(program, body.statements, row)
        else:
            yield f"exit {procedure.name}({names}) on {procedure.source}"
    for check in program.checks:
        row = Row(check.names) if check.grouping else Row.of(program[check.element])
        yield f"check {check.name} on {check.element}: {row.spell(check.condition)}"


def _making(program: Program, element: Element) -> Iterator[str]:
    for select in element.selects:
        yield from _select(program, select)
    selected = Row(tuple(f"#{n}" for n in range(len(element.selects[0].columns) if element.selects else 0)))
    if grouping := element.grouping:
        group = selected.grouped(grouping)
        yield f"group by ({selected.spell_all(grouping.keys)}), giving {group.spell_all(grouping.columns)}"
        yield from [f"having {group.spell(grouping.having)}"] if grouping.having else ()
        yield from [f"shown from {group.spell(element.closes_at)}"] if element.closes_at else ()
    if top := element.top:
        yield f"top {top.limit} of each ({selected.spell_all(top.partition)}) by {selected.spell_order(top.order)}"
    if join := element.join:
        left, right = (Row.of(program[name], is_qualified=True) for name in (join.left, join.right))
        terms = [f"{left.spell(first)} = {right.spell(second)}" for first, second in join.equal]
        terms += [left.extended(right.names).spell(join.condition)] if join.condition else []
        kind = ("inner", "left", "right", "full")[join.keeps_left + 2 * join.keeps_right]
        yield f"{kind} join of {join.left} and {join.right} on {' and '.join(terms) or 'true'}"
    yield from ["ancestors of #0, whose parent is #1"] if element.is_ancestry else ()
    yield from [f"changes of {element.changes_of}"] if element.changes_of else ()
    yield from [f"timed by {element.columns[element.event_time].name}"] if element.event_time is not None else ()
    if retention := element.retention:
        yield from [f"kept for {timedelta(microseconds=retention.age_us)}"] if retention.age_us else ()
        yield from [f"kept to {retention.rows} rows"] if retention.rows else ()
        yield from [f"kept until {element.columns[retention.deadline].name}"] if retention.deadline is not None else ()


def _select(program: Program, select: Select) -> Iterator[str]:
    yield f"from {select.source}"
    row = Row.of(program[select.source])
    for step, reads, row in steps_of(program, select):  # noqa: B007 (The last row is the one selected from.)
        yield f"  {_step(program, step, reads)}"
    yield from (f"  #{n} = {row.spell(value)}" for n, value in enumerate(select.columns))


def _step(program: Program, step: Step, row: Row) -> str:
    match step:
        case Filter():
            return f"keep if {row.spell(step.condition)}"
        case Lookup():
            names = Row.of(program[step.window]).names
            terms = [f"{names[column]} = {row.spell(value)}" for column, value in step.keys]
            if as_of := step.as_of:
                terms += [f"nearest {as_of.comparison.name.lower()}({row.spell(as_of.value)}, {names[as_of.column]})"]
            terms += [row.spell(step.condition)] if step.condition else []
            verb = "aggregate" if step.aggregates else "visit" if step.cross else "try" if step.outer else "look up"
            return f"{verb} {step.window} on {' and '.join(terms) or 'true'}"
        case Unnest():
            return f"unnest {row.spell(step.items)}"
        case Running():
            return f"run totals over each ({row.spell_all(step.partition)})"
        case Allocate():
            return "allocate " + ", ".join(f"{row.spell(s.amount)} by {row.spell(s.weight)}" for s in step.shares)


def _statements(program: Program, statements: Iterable[Statement], row: Row) -> Iterator[str]:
    for statement in statements:
        yield f"  {_statement(program, statement, row)}"
        inner = statement.moves if isinstance(statement, procedures.Leave) else getattr(statement, "body", ())
        yield from (f"  {line}" for line in _statements(program, inner, row))


def _statement(program: Program, statement: Statement, row: Row) -> str:
    match statement:
        case procedures.Assign(slot, value):
            return f"{row.names[slot]} = {row.spell(value)}"
        case procedures.When(condition):
            return f"if {row.spell(condition)}"
        case procedures.Scope(label):
            return f"block {label}"
        case procedures.Leave(label):
            return f"leave block {label}"
        case procedures.Loop(_, items, slots):
            return f"for {', '.join(row.names[slot] for slot in slots)} in {row.spell(items)}" if items else "loop"
        case procedures.Raise(reason):
            return f"reject: {row.spell(reason)}"
        case procedures.Seek(window, slot, after, backwards):
            return f"{row.names[slot]} = the row of {window} {'before' if backwards else 'after'} {row.spell(after)}"
        case procedures.Find(window, slot, key):
            return f"{row.names[slot]} = the row of {window} for ({row.spell_all(key)})"
        case procedures.Read(window, slot, held, column):
            return f"{row.names[slot]} = {row.spell(held)}.{program[window].columns[column].name}"
        case procedures.Update(window, held, column, value):
            return f"{row.spell(held)}.{program[window].columns[column].name} = {row.spell(value)}"
        case procedures.Delete(window, held):
            return f"delete {row.spell(held)} from {window}"
        case procedures.Put(target, values, must_be_new):
            return f"{'insert' if must_be_new else 'put'} ({row.spell_all(values)}) into {target}"


def _spell_literal(literal: Literal) -> str:
    value, kind = literal.value, literal.type.kind
    if value is None:
        return "NULL"
    if kind is Kind.DECIMAL:
        return f"{Decimal(f'{value}e-{literal.type.scale}'):f}"
    if kind is Kind.DATE:
        return str(date(1970, 1, 1) + timedelta(days=int(value)))
    if kind is Kind.TIMESTAMP:
        return (datetime(1970, 1, 1) + timedelta(microseconds=int(value))).isoformat()
    return repr(value)
