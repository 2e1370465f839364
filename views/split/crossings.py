"""What would cross keys, and where the program says it. A plan has no positions, so the text is read again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from postline.views.faults import Fault, ProgramError
from postline.views.sql.compiler import Reading
from postline.views.sql.source import Faults, Span
from postline.views.sql.versions import Role, statements_of

DEFINITION = (Role.INPUT, Role.ELEMENT, Role.RULES)


@dataclass(frozen=True)
class Crossing:
    """It stands at the first of the words `near` that the statements of that name have, or else at the name."""

    name: str
    message: str
    near: tuple[str, ...] = ()
    roles: tuple[Role, ...] = DEFINITION


def refusal(crossings: Iterable[Crossing], readings: Sequence[Reading]) -> ProgramError:
    faults = Faults()
    try:
        for crossing in crossings:
            faults.record(_fault(crossing, readings))
        faults.raise_if_any()
    except ProgramError as error:
        return error
    raise ValueError("nothing crosses keys")


def _fault(crossing: Crossing, readings: Sequence[Reading]) -> Fault:
    name = crossing.name.lower()
    spans = [
        span
        for reading in readings
        for unit, _, span in statements_of(reading)
        if unit.name == name and unit.role in crossing.roles
    ]
    found = (span for word in (*crossing.near, name) for span in _places(word.upper(), spans))
    if span := next(found, spans[0].at(0) if spans else None):
        token = span.tokens[0]
        return span.source.fault(token.start, token.end + 1 - token.start, crossing.message)
    for rule in (rule for reading in readings for rule in reading.python_rules if rule.node.name.lower() == name):
        arguments = (each for word in crossing.near for each in rule.node.args.args if each.arg.lower() == word.lower())
        return rule.module.refusal(next(arguments, rule.on), crossing.message).fault
    return Fault(readings[0].texts[0][0] if readings else "views.sql", 1, 1, crossing.message)


def _places(word: str, statements: Sequence[Span]) -> Iterable[Span]:
    for statement in statements:
        yield from (statement.at(n) for n, each in enumerate(statement.words, statement.first) if each == word)
