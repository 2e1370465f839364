"""LOCAL elements whose columns and key follow from those that they are made of. `owner` is the user's view."""

from dataclasses import replace

from postline.views.plan.expressions import ColumnRef, Expression
from postline.views.plan.program import Access, Element, Join, Program
from postline.views.plan.selects import Allocate, Lookup, Select, Step
from postline.views.plan.types import BIGINT, BOOLEAN, TEXT, Column


def references(element: Element) -> tuple[ColumnRef, ...]:
    return tuple(ColumnRef(index, column.type, column.nullable) for index, column in enumerate(element.columns))


def pinned(element: Element, values: list[Expression]) -> set[int]:
    """The columns of the key that are among these values."""
    return {value.index for value in values if isinstance(value, ColumnRef)} & set(element.key)


def joined(name: str, owner: str, left: Element, right: Element, join: Join) -> Element:
    """The left's columns, the right's, and then for each a hidden BOOLEAN that says whether it has a row here."""
    sides = ((left, join.keeps_right), (right, join.keeps_left))
    columns = [replace(column, nullable=column.nullable or absent) for side, absent in sides for column in side.columns]
    columns += [Column(f"_has_{side}", BOOLEAN, nullable=False, hidden=True) for side in ("left", "right")]
    left_pinned = pinned(left, [value for value, _ in join.equal]) if not join.keeps_left else set()
    right_pinned = pinned(right, [value for _, value in join.equal]) if not join.keeps_right else set()
    if not join.keeps_left and left_pinned == set(left.key) and (join.keeps_right or right_pinned != set(right.key)):
        key = [len(left.columns) + index for index in right.key]
    else:
        key = [*left.key, *(len(left.columns) + index for index in right.key if index not in right_pinned)]
        could_be_null = all(column.nullable for column in (*left.key_columns, *right.key_columns))
        if join.keeps_left and join.keeps_right and could_be_null:  # A lone row on each side would share a key.
            key.append(len(columns) - 2)
    return Element(name, Access.LOCAL, True, tuple(columns), tuple(key), join=join, part_of=owner)


def changes(name: str, owner: str, window: Element) -> Element:
    """The window's columns, and then `_op`: 'insert', 'update', 'delete' or 'expire'."""
    columns = (*window.columns, Column("_op", TEXT, nullable=False))
    return Element(name, Access.LOCAL, False, columns, changes_of=window.name, part_of=owner)


def ancestry(name: str, owner: str, window: Element, node: Expression, parent: Expression) -> Element:
    """`node` is the window's key, and `parent` has its type."""
    ends = (Column(title, node.type, node.nullable) for title in ("node", "ancestor"))
    columns = (*ends, Column("depth", BIGINT, nullable=False))
    select = Select(window.name, (), (node, parent))
    return Element(name, Access.LOCAL, True, columns, (0, 1), (select,), is_ancestry=True, part_of=owner)


def with_indexes(program: Program) -> Program:
    """Give each lookup on columns outside a window's key a copy of the window that has them in its key."""
    copies: dict[str, dict[str, Element]] = {}

    def indexed(step: Step) -> Step:
        if isinstance(step, Allocate):
            return replace(step, steps=tuple(map(indexed, step.steps)))
        if not isinstance(step, Lookup):
            return step
        window = program[step.window]
        used = [*(column for column, _ in step.keys), *([step.as_of.column] if step.as_of else [])]
        if not (extra := sorted(set(used) - set(window.key))):
            return step
        name = f"{window.name} by {', '.join(map(str, extra))}"
        select = Select(window.name, (), references(window))
        copies.setdefault(window.name, {})[name] = Element(
            name,
            Access.LOCAL,
            True,
            window.columns,
            (*extra, *window.key),
            (select,),
            parks=window.parks,
            part_of=window.title,
        )
        return replace(step, window=name)

    def rewritten(select: Select) -> Select:
        return replace(select, steps=tuple(map(indexed, select.steps)))

    rules = tuple(replace(rule, select=rewritten(rule.select)) for rule in program.rules)
    elements = [replace(element, selects=tuple(map(rewritten, element.selects))) for element in program.elements]
    elements = [each for element in elements for each in (element, *copies.get(element.name, {}).values())]
    return replace(program, elements=tuple(elements), rules=rules)
