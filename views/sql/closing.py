"""When a group of a view with emit = 'final' closes: at the end of the bucket of time that is among its keys."""

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import Select
from postline.views.plan.types import TIMESTAMP
from postline.views.sql import operations, times
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import TIMES, convert
from postline.views.sql.intervals import Interval
from postline.views.sql.rewrites import shifted


def closing_time(view: Element, lateness_us: int, catalog: Catalog) -> Expression | None:
    """Of several buckets the first to end counts, but a bucket of the event time comes before any other."""
    ends: dict[bool, list[Expression]] = {True: [], False: []}
    tracer = _Tracer(catalog)
    for number, key in enumerate(view.grouping.keys if view.grouping else ()):
        if key.type in TIMES and (end := tracer.end_of(view, columns_read(key)[0])):
            ends[tracer.is_of_event_time(view, columns_read(key)[0])].append(shifted(end, number))
    if not (chosen := ends[True] or ends[False]):
        return None
    end = convert(chosen[0] if len(chosen) == 1 else Call(Function.LEAST, tuple(chosen), TIMESTAMP, True), TIMESTAMP)
    if not lateness_us:
        return end
    return operations.coalesce((operations.tried(times.shifted(end, Interval(micros=lateness_us), ""), ""), end), "")


class _Tracer:
    """Follows what an element's selects give for a column back through the views that only pass it on."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def end_of(self, element: Element, column: int) -> Expression | None:
        """The end of the column's bucket, from its value as column 0, if that is the same whichever select gave it."""
        ends: set[Expression | None] = set()
        for owner, select, index in self._definitions(element, column):
            value = select.columns[index]
            if (width := self._catalog.bucket_widths.get((owner, index))) is not None:
                ends.add(times.shifted(ColumnRef(0, value.type, value.nullable), Interval(micros=width), ""))
            else:
                ends.add(times.bucket_end(value))
        return ends.pop() if len(ends) == 1 else None

    def is_of_event_time(self, element: Element, column: int) -> bool:
        pending = {(select.source, read) for select in element.selects for read in columns_read(select.columns[column])}
        seen = set(pending)
        while pending:
            name, index = pending.pop()
            source = self._catalog[name]
            if source.event_time == index:
                return True
            if index < len(source.columns) and not source.is_window:
                found = {(each.source, read) for each in source.selects for read in columns_read(each.columns[index])}
                pending |= found - seen
                seen |= found
        return False

    def _definitions(self, element: Element, column: int) -> list[tuple[str, Select, int]]:
        found, pending, seen = [], [(element, column)], set()
        while pending:
            element, column = pending.pop()
            for select in element.selects:
                value, source = select.columns[column], self._catalog[select.source]
                is_passed_on = source.selects and not (source.grouping or source.top or source.is_ancestry)
                if not (isinstance(value, ColumnRef) and is_passed_on and value.index < len(source.columns)):
                    found.append((element.name, select, column))
                elif (source.name, value.index) not in seen:
                    seen.add((source.name, value.index))
                    pending.append((source, value.index))
        return found
