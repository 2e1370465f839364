"""Tests of a column against values of its own type."""

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.ordering import widened

_COMPARISONS = {
    "=": "equal",
    "<>": "not_equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def satisfies(column: pa.ChunkedArray, operator: str, values: pa.Array) -> pa.ChunkedArray:
    """The operator is a comparison, "in", "contains", "null" or "not null". In the result, NULL stands for false."""
    if operator.endswith("null"):
        return column.is_null() if operator == "null" else column.is_valid()
    if operator == "contains":
        return pc.match_substring(pc.utf8_lower(column), pc.utf8_lower(values)[0].as_py())
    if operator != "in":
        return pc.call_function(_COMPARISONS[operator], [column, values[0]])
    return pc.is_in(widened(column), value_set=widened(values))
