"""Copies of expressions, aggregates and steps in which some values stand for others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from postline.views.plan.expressions import Call, ColumnRef, Expression
from postline.views.plan.selects import Aggregate, Allocate, Filter, Lookup, Running, Share, SortKey, Step, Unnest

Rewrite = Callable[[Expression], Expression]


def with_arguments(call: Call, arguments: Iterable[Expression]) -> Call:
    given = tuple(arguments)
    gains_null = any(new.nullable and not old.nullable for new, old in zip(given, call.arguments, strict=True))
    return replace(call, arguments=given, nullable=call.nullable or gains_null)


def references_in(*values: Expression) -> list[ColumnRef]:
    """Each once, in order of appearance."""
    found = (references_in(*value.arguments) if isinstance(value, Call) else [value] for value in values)
    return list(dict.fromkeys(each for some in found for each in some if isinstance(each, ColumnRef)))


def substituted(value: Expression, known: Mapping[Expression, Expression]) -> Expression:
    if value in known:
        return known[value]
    if isinstance(value, Call):
        return with_arguments(value, (substituted(argument, known) for argument in value.arguments))
    return value


def shifted(value: Expression, distance: int) -> Expression:
    """The value, for a row whose columns stand so much further along."""
    if isinstance(value, Call):
        return replace(value, arguments=tuple(shifted(argument, distance) for argument in value.arguments))
    return replace(value, index=value.index + distance) if isinstance(value, ColumnRef) else value


def rewritten_order(order: Iterable[SortKey], rewrite: Rewrite) -> tuple[SortKey, ...]:
    return tuple(replace(key, value=rewrite(key.value)) for key in order)


def rewritten_aggregates(aggregates: Iterable[Aggregate], rewrite: Rewrite) -> tuple[Aggregate, ...]:
    return tuple(
        replace(
            aggregate,
            argument=aggregate.argument and rewrite(aggregate.argument),
            order=rewritten_order(aggregate.order, rewrite),
            filter=aggregate.filter and rewrite(aggregate.filter),
        )
        for aggregate in aggregates
    )


def rewritten_step(step: Step, rewrite: Rewrite) -> Step:
    match step:
        case Filter():
            return Filter(rewrite(step.condition))
        case Lookup():
            return replace(
                step,
                keys=tuple((column, rewrite(value)) for column, value in step.keys),
                as_of=step.as_of and replace(step.as_of, value=rewrite(step.as_of.value)),
                condition=step.condition and rewrite(step.condition),
                aggregates=rewritten_aggregates(step.aggregates, rewrite),
            )
        case Unnest():
            return replace(step, items=rewrite(step.items))
        case Running():
            partition = tuple(map(rewrite, step.partition))
            return replace(step, partition=partition, aggregates=rewritten_aggregates(step.aggregates, rewrite))
        case Allocate():
            shares = tuple(Share(rewrite(share.amount), rewrite(share.weight)) for share in step.shares)
            return Allocate(tuple(rewritten_step(inner, rewrite) for inner in step.steps), shares)
