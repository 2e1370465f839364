"""GROUP BY: its sets of keys, and the rows of its groups, which have the keys and then the aggregates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod

from sqlglot import exp

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.selects import Aggregate, Select, values_of
from postline.views.sql.aggregates import Aggregates, has_aggregate
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import is_faulty, settle
from postline.views.sql.limits import GROUPING_KEYS_MAX, GROUPING_SETS_MAX
from postline.views.sql.literals import integer
from postline.views.sql.parser import span_of
from postline.views.sql.parts import draft, grouped
from postline.views.sql.rewrites import rewritten_aggregates
from postline.views.sql.rows import Rows
from postline.views.sql.source import Abandoned, Refusal, Span
from postline.views.sql.unsupported import only

SUBTOTALS = (exp.Rollup, exp.Cube, exp.GroupingSets)
_Keys = tuple[Expression, ...]


@dataclass(frozen=True)
class GroupBy:
    keys: dict[Expression, str]  # Each once, with its spelling.
    sets: list[frozenset[Expression]]


def bind_group_by(node: exp.Expr | None, binder: Binder, selected: Sequence[Expression]) -> GroupBy:
    if node is None:
        return GroupBy({}, [frozenset()])
    only(node, "expressions", "all")
    if bool(node.args.get("all")) == bool(node.expressions) or node.args.get("all") is False:
        raise Refusal(span_of(node), "GROUP BY takes either ALL or a list of keys.")
    keys: dict[Expression, str] = {}
    if node.args.get("all"):
        keys = dict.fromkeys((value for value in selected if is_faulty(value) or _is_of_one_row(value)), "")
        return GroupBy(keys, [frozenset(keys)])

    def bind(item: exp.Expr) -> _Keys:
        if type(item) is exp.Tuple:
            return tuple(key for each in item.expressions for key in bind(each))
        span = span_of(item)
        if type(item) is not exp.Literal or not item.this.isdecimal() or item.is_string:
            value = binder.value(item)
        elif len(item.this) < 10 and 1 <= int(item.this) <= len(selected):
            value = selected[int(item.this) - 1]
        else:
            raise Refusal(span, f"There is no selected column {span} to group by. Name the column.")
        keys[value := settle(binder.without_aggregate(value, span, "GROUP BY"))] = str(span)
        return (value,)

    choices = [_sets_of(item, bind) for item in node.expressions]
    _check_count(prod(map(len, choices)), span_of(node))
    sets = [frozenset[Expression]().union(*chosen) for chosen in product(*choices)]
    if len(sets) > 1:
        if is_faulty(*keys):
            raise Abandoned
        if len(set(sets)) < len(sets):
            raise Refusal(span_of(node), "This GROUP BY has the same set of keys twice. Keep one.")
        if len(keys) > GROUPING_KEYS_MAX or any(isinstance(key, Literal) for key in keys):
            raise Refusal(span_of(node), f"Subtotals take at most {GROUPING_KEYS_MAX} keys, and no constant as one.")
    return GroupBy(keys, sets)


def _sets_of(node: exp.Expr, bind: Callable[[exp.Expr], _Keys]) -> list[_Keys]:
    if type(node) not in SUBTOTALS:
        return [bind(node)]
    only(node, "expressions")
    if not node.expressions:
        raise Refusal(span_of(node), "ROLLUP, CUBE and GROUPING SETS take one or more keys, in parentheses.")
    if type(node) is exp.GroupingSets:
        return [keys for item in node.expressions for keys in _sets_of(item, bind)]
    units = list(map(bind, node.expressions))
    sizes = range(len(units), -1, -1)
    _check_count(len(sizes) if type(node) is exp.Rollup else 2 ** len(units), span_of(node))
    if type(node) is exp.Rollup:
        return [sum(units[:size], ()) for size in sizes]
    return [sum(chosen, ()) for size in sizes for chosen in combinations(units, size)]


def _check_count(sets: int, span: Span) -> None:
    if sets > GROUPING_SETS_MAX:
        raise Refusal(span, f"A GROUP BY has at most {GROUPING_SETS_MAX} sets of keys. List those that you need.")


def _is_of_one_row(value: Expression) -> bool:
    return _varies(value) and not has_aggregate(value)


def _varies(value: Expression) -> bool:
    if isinstance(value, Call):
        return value.function is Function.RUN_DATE or any(map(_varies, value.arguments))
    return isinstance(value, ColumnRef)


def group_rows(rows: Rows, group_by: GroupBy, aggregates: Aggregates, span: Span) -> Rows:
    keys = list(group_by.keys)
    if not is_faulty(*keys) and any(not set(arguments) <= set(keys) for arguments in aggregates.levels):
        raise Refusal(span, "GROUPING takes only keys of the GROUP BY. Add its arguments there.")
    values, totals = list(map(rows.read, keys)), rows.read_aggregates(aggregates.references)
    levels = list(dict.fromkeys((tuple(keys), *aggregates.levels)))
    if len(group_by.sets) > 1:
        groups = _subtotals(rows, dict(zip(keys, values, strict=True)), totals, group_by.sets, levels)
        marks: Sequence[Expression] = groups.columns[-len(levels) :]
    else:
        groups = fold(rows, values, totals)
        marks = [integer(0)] * len(levels)
    groups.computed = dict(zip((*keys, *aggregates.references.values()), groups.columns, strict=False))
    groups.computed |= {level: marks[levels.index(arguments)] for arguments, level in aggregates.levels.items()}
    return groups


def fold(rows: Rows, keys: Sequence[Expression], aggregates: Sequence[Aggregate]) -> Rows:
    """The groups of rows, by keys and with aggregates that read the actual row."""
    groups = Rows(rows.parts, rows.numbering, rows.parts.add(grouped(rows.select(), keys, aggregates)))
    groups.groups, groups.is_summary = groups.source, True
    groups.key = tuple(index for index, key in enumerate(keys) if not isinstance(key, Literal))
    return groups


def _subtotals(
    rows: Rows,
    keys: dict[Expression, Expression],
    aggregates: Sequence[Aggregate],
    sets: Sequence[frozenset[Expression]],
    levels: Sequence[_Keys],
) -> Rows:
    """The groups of each set, united. After the aggregates comes a GROUPING for each of `levels`."""
    parts, is_window = rows.parts, rows.source.is_window
    row_key = [rows.columns[index] for index in rows.key] if is_window else []
    needed = list(dict.fromkeys((*row_key, *keys.values(), *(v for each in aggregates for v in values_of(each)))))
    shared = parts.add(draft([rows.select(needed)], range(len(row_key)) if is_window else None))
    inputs: dict[Expression, ColumnRef] = dict(zip(needed, references(shared), strict=True))
    totals = rewritten_aggregates(aggregates, inputs.__getitem__)
    selects = []
    for chosen in sets:
        present = [key for key in keys if key in chosen]
        groups = parts.add(grouped(Select(shared.name, (), ()), [inputs[keys[key]] for key in present], totals))
        row = references(groups)
        given = [row[present.index(key)] if key in chosen else Literal(None, key.type) for key in keys]
        marks = [integer(sum(2**n for n, key in enumerate(reversed(level)) if key not in chosen)) for level in levels]
        selects.append(Select(groups.name, (), (*given, *row[len(present) :], *marks)))
    united = Rows(parts, rows.numbering, parts.add(draft(selects, (*range(len(keys)), len(keys) + len(totals)))))
    united.is_summary = True
    return united
