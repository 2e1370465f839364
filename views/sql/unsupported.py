"""Refusals of SQL that the language lacks, each by name and with its cure.

Whoever reads a node of sqlglot's says which of its parts it understands, so that no other part is ever ignored.
"""

from sqlglot import exp

from postline.views.sql.parser import span_of
from postline.views.sql.source import Refusal

NESTED_QUERY_CURE = "Give the inner query a name with CREATE LOCAL VIEW, and read or JOIN that."
_UNORDERED = "A view's rows have no order; sort and cut them where you read them."
_LIST_COLUMNS = "List the columns that you want."

# By the name of the part in sqlglot: its keyword and the cure.
_PARTS = {
    "order": ("ORDER BY", _UNORDERED),
    "limit": ("LIMIT", _UNORDERED),
    "offset": ("OFFSET", _UNORDERED),
    "distinct": ("DISTINCT", "Use GROUP BY ALL."),
    "with_": ("WITH", NESTED_QUERY_CURE),
    "query": ("A subquery", NESTED_QUERY_CURE),
    "qualify": ("QUALIFY", "Use WHERE or HAVING."),
    "windows": ("WINDOW", "Keep the total in a view with GROUP BY, and JOIN that."),
    "sample": ("SAMPLE", "Use WHERE."),
    "into": ("INTO", "Use INSERT INTO."),
    "by_name": ("BY NAME", "List the columns in the same order in each SELECT."),
    "except_": ("EXCLUDE", _LIST_COLUMNS),
    "replace": ("REPLACE", _LIST_COLUMNS),
    "rename": ("RENAME", _LIST_COLUMNS),
    "db": ("A schema's name", "Use the name alone."),
    "catalog": ("A catalog's name", "Use the name alone."),
    "columns": ("A list of column names", "Name each column with AS."),
}

_ONE_VIEW_A_LEVEL = "Write a view for each level."
_NODES: dict[type[exp.Expr], tuple[str, str]] = {
    exp.Subquery: ("A subquery", NESTED_QUERY_CURE),
    exp.Select: ("A subquery", NESTED_QUERY_CURE),
    exp.Exists: ("EXISTS", "Use LEFT JOIN, and test the window's key with IS NOT NULL."),
    exp.Except: ("EXCEPT", "Use LEFT JOIN, and test the window's key with IS NULL."),
    exp.Intersect: ("INTERSECT", "Use LEFT JOIN, and test the window's key with IS NOT NULL."),
    exp.Window: ("OVER", "Keep the total in a view with GROUP BY, and JOIN that."),
    exp.TryCast: ("TRY_CAST", "Use CAST, inside a CASE if some values do not fit."),
    exp.Distinct: ("DISTINCT", "GROUP BY the value in a LOCAL VIEW, and aggregate that view."),
    exp.Order: ("ORDER BY", "SUM and COUNT do not depend on order; leave it out."),
    exp.Rollup: ("ROLLUP", _ONE_VIEW_A_LEVEL),
    exp.Cube: ("CUBE", _ONE_VIEW_A_LEVEL),
    exp.GroupingSets: ("GROUPING SETS", _ONE_VIEW_A_LEVEL),
    exp.Unnest: ("UNNEST", "Post each item as a record of its own."),
    exp.Values: ("VALUES", "Post the records to an input."),
    exp.Like: ("LIKE", "Compare text with =, IN or BETWEEN."),
    exp.ILike: ("ILIKE", "Compare text with =, IN or BETWEEN."),
    exp.DPipe: ("The operator ||", "Keep the parts in columns of their own."),
    exp.Mod: ("The operator %", "The operators on numbers are +, -, * and /."),
    exp.IntDiv: ("The operator //", "Use / and ROUND."),
    exp.Interval: ("INTERVAL", "Send the computed time as a field of the record."),
    exp.AtTimeZone: ("AT TIME ZONE", "Times are in UTC; send the local date as a field of the record."),
    exp.CurrentDate: ("CURRENT_DATE", "A result may not depend on the wall clock; use a column of the record."),
    exp.CurrentTimestamp: ("CURRENT_TIMESTAMP", "A result may not depend on the wall clock; use a column."),
    exp.Star: ("* in an expression", "Name a column."),
}


def unsupported(node: exp.Expr) -> Refusal:
    span = span_of(node)
    name, cure = _NODES.get(type(node), (str(span), "Rewrite it with what docs/language.md lists."))
    return Refusal(span, f"{name} is not supported. {cure}")


def other_parts(node: exp.Expr, *understood: str) -> list[Refusal]:
    """A refusal for each part that the node has besides those named."""
    refusals = []
    for part, value in node.args.items():
        if part in understood or value is None or value is False or (isinstance(value, list) and not value):
            continue
        first = value[0] if isinstance(value, list) else value
        span = span_of(first if isinstance(first, exp.Expr) else node)
        keyword, cure = _PARTS.get(part, (part.strip("_").replace("_", " ").upper(), "Leave it out."))
        if isinstance(first, exp.Expr):
            span = span.keyword_before(keyword)
        refusals.append(Refusal(span, f"{keyword} is not supported here. {cure}"))
    return refusals


def only(node: exp.Expr, *understood: str) -> None:
    if refusals := other_parts(node, *understood):
        raise refusals[0]
