"""What a FROM can read: an element, a CTE, a subquery, or one of the table functions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.plan import derived
from postline.views.plan.program import Element
from postline.views.plan.selects import Select
from postline.views.sql.catalog import column_index
from postline.views.sql.conversions import UNKNOWN, common_type, convert
from postline.views.sql.hops import plan_hop
from postline.views.sql.literals import Mistyped
from postline.views.sql.parser import name_of, span_of
from postline.views.sql.query_binder import Queries
from postline.views.sql.source import Abandoned, Name, Refusal
from postline.views.sql.unsupported import only, unsupported


def _bare_name(node: exp.Expr) -> Name | None:
    is_bare = type(node) is exp.Column and not node.table and isinstance(node.this, exp.Identifier)
    return Name(node.name, span_of(node)) if is_bare else None


def _name_read(table: exp.Expr) -> Name | None:
    if isinstance(table.this, exp.Identifier):
        return Name(table.name, span_of(table).at(span_of(table).first))
    is_call = type(table.this) is exp.Anonymous and table.this.expressions
    return _bare_name(table.this.expressions[0]) if is_call else None


def _visible_ctes(node: exp.Expr) -> Iterator[exp.Expr]:
    """From the nearest outwards. A CTE sees those before it."""
    while parent := node.parent:
        if type(parent) is exp.With:
            yield from parent.expressions[: node.index or 0]
        elif (clause := parent.args.get("with_")) and clause is not node:
            yield from clause.expressions
        node = parent


def _cte_named(name: Name, node: exp.Expr) -> exp.Expr | None:
    return next((cte for cte in _visible_ctes(node) if cte.alias.lower() == name.folded), None)


def _reads(query: exp.Expr) -> Iterator[tuple[Name, exp.Expr | None]]:
    for table in query.find_all(exp.Table, bfs=False):
        if name := _name_read(table):
            yield name, _cte_named(name, table)


def names_read(query: exp.Expr) -> list[Name]:
    """The program's elements that a query reads or looks up."""
    return [name for name, cte in _reads(query) if cte is None]


def check_ctes(query: exp.Expr) -> Iterator[Refusal]:
    read = {id(cte) for _, cte in _reads(query)}
    for clause in query.find_all(exp.With):
        if clause.args.get("recursive"):
            raise Refusal(
                span_of(clause).keyword_before("RECURSIVE"),
                "WITH RECURSIVE is not supported. Use ancestors(window, id, parent), or a rule with max_depth.",
            )
        only(clause, "expressions")
        names = set()
        for cte in clause.expressions:
            only(cte, "this", "alias", "materialized")
            name = name_of(cte.args["alias"].this)
            if name.folded in names:
                yield Refusal(name.span, f"This WITH already has a query named {name}. Choose another name.")
            elif id(cte) not in read:
                yield Refusal(name.span, f"Nothing reads {name}. Leave it out.")
            if cte.args.get("materialized") is not None:
                yield Refusal(name.span, "MATERIALIZED is not supported. Each query is kept up to date; leave it out.")
            names.add(name.folded)


def alias_of(node: exp.Expr) -> Name:
    span = span_of(node)
    if alias := node.args.get("alias"):
        return Name(alias.name, span_of(alias.this) if alias.this and "span" in alias.this.meta else span.at(span.last))
    return Name(node.this.name if type(node) is exp.Table else f"subquery {span.first}", span.at(span.first))


def plan_table(node: exp.Expr, queries: Queries, limits: Mapping[str, int]) -> Element:
    if type(node) not in (exp.Table, exp.Subquery):
        raise unsupported(node)
    only(node, "this", "alias")
    span = span_of(node)
    if type(node) is exp.Subquery:
        if type(node.unnest()) is exp.Table:
            raise Refusal(span, "Parentheses around joins are not supported. Make them a subquery, with SELECT.")
        return _renamed(queries.table(node.this, {} if node.alias_column_names else limits), node)
    name = _name_read(node)
    if isinstance(node.this, exp.Identifier) and name:
        return _renamed(_named(name, node, queries, {} if node.alias_column_names else limits), node)
    function = node.this.name.lower() if type(node.this) is exp.Anonymous else ""
    if function not in _FUNCTIONS:
        cure = did_you_mean(function, _FUNCTIONS) or " Name a stream, a window or a view."
        raise Refusal(span, f"{span.at(span.first)} is not supported in FROM.{cure}")
    usage, plan = _FUNCTIONS[function]
    only(node.this, "this", "expressions")
    if not name or len(node.this.expressions) != usage.count(",") + 1:
        raise Refusal(span, f"Write {usage}.")
    return _renamed(plan(_named(name, node, queries, {}), node.this, queries), node)


def _named(name: Name, node: exp.Expr, queries: Queries, limits: Mapping[str, int]) -> Element:
    if cte := _cte_named(name, node):
        return _renamed(queries.table(cte.this, {} if cte.alias_column_names else limits), cte)
    return queries.parts.catalog.find(name)


def _renamed(element: Element, node: exp.Expr) -> Element:
    """The element as an alias such as `t(a, b)` shows it."""
    alias = node.args.get("alias")
    names = alias.columns if alias else []
    if len(names) > len(element.visible_columns):
        raise Refusal(span_of(node), f"This names {len(names)} columns, and there are {len(element.visible_columns)}.")
    renamed = [replace(column, name=name.name) for column, name in zip(element.columns, names, strict=False)]
    return replace(element, columns=(*renamed, *element.columns[len(renamed) :])) if renamed else element


def _require_window(element: Element, call: exp.Expr) -> None:
    if not element.is_window:
        raise Refusal(span_of(call), f"{call.name} reads a window, and {span_of(call.expressions[0])} is a stream.")


def _changes(window: Element, call: exp.Expr, queries: Queries) -> Element:
    _require_window(window, call)
    parts = queries.parts
    changes = parts.add(derived.changes("", parts.owner, window))
    if not any(column.hidden for column in changes.columns):
        return changes
    shown = [value for value in derived.references(changes) if not changes.columns[value.index].hidden]
    return parts.add(
        Element("", changes.access, False, changes.visible_columns, (), (Select(changes.name, (), tuple(shown)),))
    )


def _ancestors(window: Element, call: exp.Expr, queries: Queries) -> Element:
    _require_window(window, call)
    names = list(filter(None, map(_bare_name, call.expressions[1:])))
    if len(names) < 2:
        raise Refusal(span_of(call), "The id and the parent are the names of two columns of the window.")
    node, parent = (derived.references(window)[column_index(window, name)] for name in names)
    if UNKNOWN in (node.type, parent.type):
        raise Abandoned
    if window.key != (node.index,):
        raise Refusal(names[0].span, f"A node has one parent, so {names[0]} must be the whole key of its window.")
    try:
        fits = common_type((node, parent)) == node.type
    except Mistyped:
        fits = False
    if not fits:
        raise Refusal(names[1].span, f"{names[1]} is {parent.type}. Give it the type of {names[0]}, {node.type}.")
    return queries.parts.add(derived.ancestry("", queries.parts.owner, window, node, convert(parent, node.type)))


_FUNCTIONS: dict[str, tuple[str, Callable[[Element, exp.Expr, Queries], Element]]] = {
    "changes": ("changes(window)", _changes),
    "ancestors": ("ancestors(window, id, parent)", _ancestors),
    "hop": ("hop(stream, time, slide, size)", plan_hop),
}
