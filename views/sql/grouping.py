"""GROUP BY: its keys, and expressions over rows rewritten to read a group's keys and aggregates."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from postline.views.plan.expressions import Call, ColumnRef, Expression, Literal, columns_read
from postline.views.plan.types import QUOTIENT
from postline.views.sql.aggregates import has_aggregate
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import FAULTY, convert, is_faulty, settle
from postline.views.sql.parser import span_of
from postline.views.sql.source import Refusal
from postline.views.sql.unsupported import only


def group_keys(group_by: exp.Expr | None, binder: Binder, selected: Sequence[Expression]) -> dict[Expression, str]:
    """Each key once, with its spelling."""
    if group_by is None:
        return {}
    only(group_by, "expressions", "all")
    if bool(group_by.args.get("all")) == bool(group_by.expressions) or group_by.args.get("all") is False:
        raise Refusal(span_of(group_by), "GROUP BY takes either ALL or a list of keys.")
    if group_by.args.get("all"):
        return dict.fromkeys((value for value in selected if is_faulty(value) or _is_of_one_row(value)), "")
    keys = {}
    for item in group_by.expressions:
        for node in item.expressions if type(item) is exp.Tuple else (item,):
            span = span_of(node)
            if type(node) is not exp.Literal or not node.this.isdecimal() or node.is_string:
                value = binder.value(node)
            elif len(node.this) < 10 and 1 <= int(node.this) <= len(selected):
                value = selected[int(node.this) - 1]
            else:
                raise Refusal(span, f"There is no selected column {span} to group by. Name the column.")
            keys[settle(binder.without_aggregate(value, span, "GROUP BY"))] = str(span)
    return keys


def _is_of_one_row(value: Expression) -> bool:
    return bool(columns_read(value)) and not has_aggregate(value)


class Group:
    """The row of a group: its keys, then its aggregates."""

    def __init__(self, keys: Sequence[Expression], binder: Binder) -> None:
        self.keys = {key: ColumnRef(index, key.type, key.nullable) for index, key in enumerate(keys)}
        self._binder = binder

    def read(self, value: Expression) -> Expression:
        if is_faulty(value):
            return value
        # A constant is a key only as a whole column: as an argument it must stay a literal.
        return self.keys.get(value) or self._rewrite(value)

    def _rewrite(self, value: Expression) -> Expression:
        if isinstance(value, Literal):
            return value
        if key := self.keys.get(settle(value)):
            return convert(key, QUOTIENT) if value.type == QUOTIENT else key
        if isinstance(value, Call):
            return replace(value, arguments=tuple(map(self._rewrite, value.arguments)))
        if value.index < 0:
            return replace(value, index=len(self.keys) - 1 - value.index)
        if not is_faulty(*self.keys):
            name = self._binder.mentioned_as(value)
            self._binder.catalog.faults.add(
                name.span, f"{name} is neither in GROUP BY nor inside SUM or COUNT. Put it in one."
            )
        return FAULTY
