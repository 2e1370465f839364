"""What statements leave in one column: a tree of conditions, whose leaves are the values last assigned.

None stands where nothing was assigned. A later tree is laid over an earlier one, which shows through there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from postline.views.plan.expressions import Call, Expression, Function
from postline.views.sql import operations
from postline.views.sql.operations import FALSE, TRUE
from postline.views.sql.source import Span


@dataclass(frozen=True, eq=False)
class Leaf:
    """With no value it is blank or zero, as the column's type has it."""

    value: Expression | None
    span: Span


@dataclass(frozen=True, eq=False)
class Choice:
    """The first arm whose condition holds."""

    arms: Sequence[tuple[Expression, Tree]]
    otherwise: Tree

    @property
    def outcomes(self) -> list[Tree]:
        return [*(tree for _, tree in self.arms), self.otherwise]


Tree = Leaf | Choice | None


def choice(arms: Sequence[tuple[Expression, Tree]], otherwise: Tree) -> Tree:
    """A chain of ELSE IFs, or of IFs one after another, stays flat."""
    arms = list(arms)
    if isinstance(otherwise, Choice):
        arms, otherwise = [*arms, *otherwise.arms], otherwise.otherwise
    while arms and arms[-1][1] is otherwise:
        arms.pop()
    return Choice(arms, otherwise) if arms else otherwise


def leaves(tree: Tree) -> Iterator[Leaf | None]:
    if isinstance(tree, Choice):
        for outcome in tree.outcomes:
            yield from leaves(outcome)
    else:
        yield tree


def over(later: Tree, earlier: Tree) -> Tree:
    """The earlier one is never copied unless it is tiny, so that IFs in a row do not double the size each."""
    if later is None or earlier is None:
        return later or earlier
    is_tiny = isinstance(earlier, Leaf) and not isinstance(earlier.value, Call)
    *inner, _ = leaves(later)
    if is_tiny or None not in inner:
        return _filled(later, earlier)
    return choice([(reached(later), _without_gaps(later))], earlier)


def reached(tree: Tree) -> Expression:
    """Whether anything was assigned."""
    if not isinstance(tree, Choice):
        return TRUE if tree else FALSE
    *results, otherwise = map(reached, tree.outcomes)
    conditions = [condition for condition, _ in tree.arms]
    if all(result is TRUE for result in results) and otherwise in (TRUE, FALSE):
        return TRUE if otherwise is TRUE else operations.logic(Function.OR, conditions)
    return operations.case(list(zip(conditions, results, strict=True)), otherwise, "")


def computed(tree: Tree, value_of: Callable[[Leaf | None], Expression], sql: str) -> Expression:
    if not isinstance(tree, Choice):
        return value_of(tree)
    arms = [(condition, computed(outcome, value_of, sql)) for condition, outcome in tree.arms]
    return operations.case(arms, computed(tree.otherwise, value_of, sql), sql)


def _filled(tree: Tree, filling: Tree) -> Tree:
    if not isinstance(tree, Choice):
        return tree or filling
    arms = [(condition, _filled(outcome, filling)) for condition, outcome in tree.arms]
    return choice(arms, _filled(tree.otherwise, filling))


def _without_gaps(tree: Tree) -> Tree:
    """The same wherever it assigns anything."""
    if not isinstance(tree, Choice):
        return tree
    arms = [(condition, _without_gaps(outcome)) for condition, outcome in tree.arms if outcome]
    otherwise = _without_gaps(tree.otherwise) or arms.pop()[1]
    return choice(arms, otherwise)
