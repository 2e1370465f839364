"""Where an event can park or be rejected, and the inputs whose events can get there.

Left out is what can befall any event: a record that is unreadable or has a bad value, and a result that is too large.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import takewhile

from postline.views.events import Code, Op
from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.lineage import reached_in_event, selects_into
from postline.views.plan.procedures import Body, Procedure, Put, Raise, walk
from postline.views.plan.program import Access, Element, Program, Rule
from postline.views.plan.selects import Lookup, Select, Share
from postline.views.plan.types import TEXT

PARKED = "parked"


@dataclass(frozen=True)
class Refusal:
    verdict: str  # "parked", or the code of a reject.
    element: str
    when: str
    inputs: list[str]


class _Reach:
    """For each element, the inputs whose events get there: at all, able to park, and perhaps unable to."""

    def __init__(self, program: Program) -> None:
        self.all: dict[str, list[str]] = defaultdict(list)
        self.parking: dict[str, list[str]] = defaultdict(list)
        self.unparking: dict[str, list[str]] = defaultdict(list)
        readers: dict[str, set[str]] = defaultdict(set)  # Less those behind a CROSS JOIN.
        crossed = set()
        for element in program.elements:
            for source in () if element.selects else element.sources:
                readers[source].add(element.name)
            for select in selects_into(program, element):
                if any(lookup.cross for lookup in select.lookups):
                    crossed.add(select.source)
                else:
                    readers[select.source].add(element.name)
        for procedure in program.procedures:
            readers[procedure.source].update(procedure.targets)
        starts = [(element.name, element) for element in program.inputs]
        starts += [("the clock", e) for e in program.elements if e.is_window and (e.retention or e.closes_at)]
        reached_from = cache(lambda name: {element.name for element in reached_in_event(program, program[name])})
        for title, start in starts:
            reached = reached_from(start.name)
            if title != start.name:  # An expiry cannot be refused, but what it generates can.
                reached = set().union(*(reached_from(e.name) for e in program.elements if e.changes_of in reached))
            for name in reached:
                self.all[name].append(title)
                if start.is_window or reached & crossed:
                    self.unparking[name].append(title)
            pending = set() if start.is_window else {start.name}
            seen = set(pending)
            while pending:
                self.parking[name := pending.pop()].append(title)
                pending |= readers[name] - seen
                seen |= pending


def refusals(program: Program) -> list[Refusal]:
    reach = _Reach(program)
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)

    def add(element: Element, verdict: Code | str, when: str, inputs: list[str]) -> None:
        if inputs:
            found[verdict.name.lower() if isinstance(verdict, Code) else verdict, element.title, when] += inputs

    for element in program.elements:
        for code, when in _of_records(element):
            add(element, code, when, [element.name])
        for select in selects_into(program, element):
            for verdict, when, inputs in _of_lookups(program, select, reach):
                add(element, verdict, when, inputs)
            for when in _of_arithmetic(select):
                add(element, Code.ARITHMETIC, when, reach.all[select.source])
        for when in _of_arithmetic((element.grouping, element.top, element.join)):
            add(element, Code.ARITHMETIC, when, reach.all[element.name])
        if element.is_ancestry:
            add(element, Code.CYCLE, "a node would be its own ancestor", reach.all[element.name])
    for rule in program.rules:
        for code, when in _of_rule(rule, program[rule.target]):
            add(program[rule.target], code, when, reach.all[rule.select.source])
    for procedure in program.procedures:
        for code, when in _of_procedure(procedure):
            if inputs := reach.all[procedure.source]:
                found[code.name.lower(), procedure.name, when] += inputs
    for check in program.checks:
        element, inputs = program[check.element], reach.all[check.element]
        add(element, Code.CHECK_FAILED, f"{check.name} ({check.sql}) is not TRUE", inputs)
        for when in _of_arithmetic(check):
            add(element, Code.ARITHMETIC, when, inputs)
    return [Refusal(*place, list(dict.fromkeys(inputs))) for place, inputs in found.items()]


def parking_inputs(program: Program) -> set[str]:
    return {name for refusal in refusals(program) if refusal.verdict == PARKED for name in refusal.inputs}


def _of_records(element: Element) -> Iterator[tuple[Code, str]]:
    if element.access is Access.INPUT and element.is_window:
        yield Code.KEY_EXISTS, "an insert finds its key"
        yield Code.KEY_MISSING, "an update does not find its key"
    elif element.access is Access.INPUT and element.key:
        yield Code.ID_REUSED, "an id comes again with other values"
        if element.retention:
            yield Code.TOO_LATE, "an event is no newer than an id that was forgotten"


def _of_lookups(program: Program, select: Select, reach: _Reach) -> Iterator[tuple[Code | str, str, list[str]]]:
    source, uncrossed = select.source, len(list(takewhile(lambda lookup: not lookup.cross, select.lookups)))
    for number, lookup in enumerate(select.lookups):
        if lookup.must_find:
            window = program[lookup.window]
            parks, when = window.parks and number < uncrossed, f"{window.title} has no row for it"
            yield PARKED, when, reach.parking[source] if parks else []
            yield Code.KEY_MISSING, when, reach.unparking[source] if parks else reach.all[source]
            if _can_seek_null(lookup):
                yield Code.BAD_VALUE, f"it looks for a NULL in {window.title}", reach.all[source]


def _can_seek_null(lookup: Lookup) -> bool:
    return any(value.nullable for _, value in lookup.keys) or bool(lookup.as_of and lookup.as_of.value.nullable)


def _of_rule(rule: Rule, target: Element) -> Iterator[tuple[Code, str]]:
    op = rule.select.columns[-1] if target.is_window else Literal(Op.UPSERT, TEXT)
    ops = {op.value} if isinstance(op, Literal) else {None, *Op}
    for index, (column, value) in enumerate(zip(target.columns, rule.select.columns, strict=False)):
        is_written = index in target.key or ops & {Op.UPSERT, Op.INSERT} or (Op.UPDATE in ops and index in rule.given)
        if value.nullable and not column.nullable and is_written:
            yield Code.BAD_VALUE, f"a rule gives {column.name} a NULL"
    if None in ops:
        yield Code.BAD_VALUE, "a rule gives an unknown _op"
    if Op.INSERT in ops:
        yield Code.KEY_EXISTS, "an insert finds its key"
    if Op.UPDATE in ops:
        yield Code.KEY_MISSING, "an update does not find its key"
    if rule.max_depth is not None:
        yield Code.TOO_DEEP, f"it feeds itself more than {rule.max_depth} rounds deep"


def _of_procedure(procedure: Procedure) -> Iterator[tuple[Code, str]]:
    for each in procedure.parameters:
        if each.max_depth is not None:
            yield Code.TOO_DEEP, f"{each.element} feeds itself more than {each.max_depth} rounds deep"
    if not isinstance(procedure.code, Body):
        yield Code.RAISED, "the exit raises an exception"
        return
    for statement in walk(procedure.code.statements):
        match statement:
            case Raise(reason):
                yield Code.RAISED, _wording(reason)
            case Put(target, _, True):
                yield Code.KEY_EXISTS, f"an insert finds its key in {target}"
    yield from ((Code.ARITHMETIC, when) for when in _of_arithmetic(procedure.code))


def _wording(reason: Expression) -> str:
    if isinstance(reason, Call) and reason.function is Function.CONCAT:
        return "".join(map(_wording, reason.arguments))
    return str(reason.value) if isinstance(reason, Literal) else "..."


def _of_arithmetic(part: object) -> Iterator[str]:
    """Of any part of the plan."""
    if isinstance(part, Call):
        if part.function is Function.TRY:
            return
        if part.function in (Function.DIVIDE, Function.MODULO) and _can_be_zero(part.arguments[-1]):
            yield f"{part.sql or 'a quotient'} divides by zero"
        if part.function is Function.CAST and part.arguments[0].type == TEXT:
            yield f"{part.sql or 'a CAST'} meets text that it cannot convert"
    if isinstance(part, Share):
        yield "allocate has a negative weight, or none to take the amount"
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part) if field.name != "type")
    for each in part if isinstance(part, tuple | list) else ():
        yield from _of_arithmetic(each)


def _can_be_zero(divisor: object) -> bool:
    return not isinstance(divisor, Literal) or divisor.value == 0
