"""`hop(stream, time, slide, size)`: each record once for each of the overlapping windows that its time is in."""

from dataclasses import replace

from sqlglot import exp

from postline.views.plan.derived import references
from postline.views.plan.expressions import Function
from postline.views.plan.program import Element
from postline.views.plan.selects import Filter, Select
from postline.views.plan.types import TIMESTAMP, Column
from postline.views.sql import operations, times
from postline.views.sql.catalog import column_index
from postline.views.sql.conversions import TIMES, convert, is_faulty
from postline.views.sql.intervals import Interval, read_interval
from postline.views.sql.limits import HOPS_MAX
from postline.views.sql.parser import name_of, span_of
from postline.views.sql.parts import draft
from postline.views.sql.query_binder import Queries
from postline.views.sql.source import Abandoned, Refusal

_BOUNDS = ("window_start", "window_end")


def fixed_length(node: exp.Expr, least_us: int = 1) -> int:
    """The microseconds in an INTERVAL."""
    interval = read_interval(node)
    if interval.months:
        raise Refusal(span_of(node), "Months and years differ in length. Give this INTERVAL in days.")
    if interval.length < least_us:
        raise Refusal(span_of(node), f"This INTERVAL must be {'over' if least_us else 'at least'} zero.")
    return interval.length


def plan_hop(stream: Element, call: exp.Expr, queries: Queries) -> Element:
    span, (_, column, *lengths) = span_of(call), call.expressions
    if stream.is_window:
        raise Refusal(span, "hop reads a stream, and this is a window. Name the stream that feeds it.")
    if any(each.name.lower() in _BOUNDS for each in stream.columns):
        raise Refusal(span, "hop adds window_start and window_end. Rename the stream's own column of that name.")
    row, is_name = references(stream), type(column) is exp.Column and not column.table
    time = row[column_index(stream, name_of(column))] if is_name else operations.TRUE
    if is_faulty(time):
        raise Abandoned
    if time.type not in TIMES:
        raise Refusal(span_of(column), "The time of hop is the name of a TIMESTAMP or a DATE column.")
    slide, size = map(fixed_length, lengths)
    if size > slide * HOPS_MAX:
        raise Refusal(span, f"The size of a hop is at most {HOPS_MAX} slides. Use a longer slide, or a retention.")
    sql, selects = str(span), []
    latest = times.time_bucket(Interval(micros=slide), convert(time, TIMESTAMP), None, sql)
    queries.parts.catalog.spend(len(row) * (size // slide), span)
    for earlier in range(0, size, slide):
        start, end = (times.shifted(latest, Interval(micros=edge - earlier), sql) for edge in (0, size))
        is_inside = Filter(operations.compare(Function.LESS, time, end, sql))
        steps = (is_inside,) if time.nullable or size - earlier < slide else ()
        selects.append(Select(stream.name, steps, (*row, start, end)))
    columns = (*stream.columns, *(Column(name, TIMESTAMP, time.nullable) for name in _BOUNDS))
    hop = queries.parts.add(replace(draft(selects, None), columns=columns))
    queries.parts.catalog.bucket_widths |= {(hop.name, len(row)): size, (hop.name, len(row) + 1): 0}
    return hop
