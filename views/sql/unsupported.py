"""Refusals of SQL that the language lacks, each by name and with its cure.

Whoever reads a node of sqlglot's says which of its parts it understands, so that no other part is ever ignored.
"""

from sqlglot import exp

from postline.views.sql.parser import span_of
from postline.views.sql.source import Refusal

_IN_A_VIEW = "Compute it in a view, and check that view's column."
_LIST_COLUMNS = "List the columns that you want."

# By the name of the part in sqlglot: its keyword and the cure.
_PARTS = {
    "order": ("ORDER BY", "Leave it out."),
    "offset": ("OFFSET", "Select row_number() OVER (ORDER BY ...), and bound it with QUALIFY."),
    "on": ("ON", "For one row of each, use QUALIFY row_number() OVER (PARTITION BY ... ORDER BY ...) = 1."),
    "query": ("A subquery", _IN_A_VIEW),
    "windows": ("WINDOW", "Write it out after each OVER, in parentheses."),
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

_NODES: dict[type[exp.Expr], tuple[str, str]] = {
    **dict.fromkeys((exp.Subquery, exp.Select, exp.Exists), ("A subquery in a check", _IN_A_VIEW)),
    **dict.fromkeys((exp.Any, exp.All), ("A comparison with ANY or ALL", "Use IN, EXISTS, MIN or MAX.")),
    exp.Window: ("OVER in a check", _IN_A_VIEW),
    exp.Except: ("EXCEPT", "Use SELECT DISTINCT with NOT EXISTS."),
    exp.Intersect: ("INTERSECT", "Use SELECT DISTINCT with EXISTS."),
    exp.Lateral: ("LATERAL", "Use JOIN, or a correlated subquery."),
    exp.Unnest: ("UNNEST without a stream before it", "Write FROM stream, UNNEST(list) AS t(item)."),
    exp.Values: ("VALUES", "Post the records to an input."),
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
