"""Streams and windows as declared, and views."""

from dataclasses import replace

from postline.views.plan.program import Access, Element
from postline.views.plan.types import Column, Kind
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.limits import COLUMNS_MAX
from postline.views.sql.options import RETENTIONS
from postline.views.sql.parts import Parts
from postline.views.sql.queries import plan_query
from postline.views.sql.source import Refusal
from postline.views.sql.statements import Declaration, View
from postline.views.sql.unions import united


def plan_declaration(declaration: Declaration, catalog: Catalog) -> Element:
    name, definitions = declaration.name, declaration.columns
    if not 1 <= len(definitions) <= COLUMNS_MAX:
        raise Refusal(name.span, f"{name} must have 1 to {COLUMNS_MAX:,} columns.")
    catalog.check_column_names(column.name for column in definitions)
    columns = tuple(Column(column.name.text, column.type, not column.not_null) for column in definitions)
    element = Element(name.text, declaration.access, declaration.is_window, columns)
    element = replace(element, parks=not element.is_window or element.access is Access.INPUT)
    for column in definitions:
        if column.type.kind is Kind.LIST and (element.is_window or element.access is Access.OUTPUT):
            cure = "Keep a row for each item."
            catalog.faults.add(column.name.span, f"Only an input stream or a LOCAL stream can hold a list. {cure}")
    if not declaration.keys:
        if element.is_window:
            raise Refusal(name.span, f"The window {name} needs a PRIMARY KEY. For records without one, use a STREAM.")
        return element
    span, names = declaration.keys[-1]
    if len(declaration.keys) > 1:
        raise Refusal(span, f"{name} already has a key. For a key of several columns, write PRIMARY KEY (a, b).")
    if not element.is_window and element.access is not Access.INPUT:
        catalog.faults.add(span, "A stream's PRIMARY KEY recognises repeated input, so only an INPUT stream has one.")
        return element
    key = tuple(column_index(element, column) for column in names)
    if len(set(key)) < len(key):
        raise Refusal(span, "This key names a column twice. Keep one.")
    if any(columns[index].type.kind is Kind.LIST for index in key):
        raise Refusal(span, "A list cannot be part of a key. Leave it out.")
    columns = tuple(replace(column, nullable=False) if i in key else column for i, column in enumerate(columns))
    return replace(element, columns=columns, key=key)


def plan_view(view: View, catalog: Catalog) -> Element:
    parts = Parts(catalog, view.name.text, view.name.span)
    branches = plan_query(view.query, parts)
    catalog.check_column_names(output.name for output in branches[0].outputs)
    retention = next((option.name for option in view.options if option.name.folded in RETENTIONS), None)
    element = united(branches, keeps_records=retention is not None)
    groups_streams = element.grouping and not any(catalog[source].is_window for source in element.sources)
    if retention and not groups_streams and any(branch.rows.is_summary for branch in branches):
        catalog.faults.add(
            retention.span,
            f"{retention} on a view that groups or ranks needs one plain GROUP BY over streams. "
            "Put it on a view of the rows, and read that here.",
        )
    view_element = parts.finish(replace(element, name=view.name.text, access=view.access))
    # Reference data can be waited for. A total of events that are not there yet may never come.
    return replace(view_element, parks=not catalog.is_fed_by_stream(view_element))
