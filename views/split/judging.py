"""The ids, checks, clocks and totals that would come out otherwise on shards than in one process."""

from collections.abc import Iterator

from postline.views.plan import lineage
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.failing import failing_calls
from postline.views.plan.procedures import Body, Raise, walk
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.selects import Aggregate, AggregateFunction, Grouping
from postline.views.plan.types import DOUBLE, Kind
from postline.views.split.crossings import Crossing
from postline.views.split.places import Place, Places
from postline.views.sql.versions import Role


def unfit_keys(program: Program) -> Iterator[Crossing]:
    if not any(source.common_key for source in program.inputs):
        first = min(program.inputs or program.elements, key=lambda element: element.is_window)
        cure = "Name what groups the records of one account or book: WITH (common_key = column)."
        yield Crossing(first.title, f"No input has a common_key, so there is nothing to split by. {cure}")
    for source in program.inputs:
        for column in (source.columns[n] for n in source.common_key):
            if column.type.kind in (Kind.DOUBLE, Kind.LIST):
                message = (
                    f"{column.name} is a {column.type.kind.name}, which cannot choose a shard. Use another column."
                )
                yield Crossing(source.name, message, ("COMMON_KEY",))
        if source.key and (lacking := [n for n in source.common_key if n not in source.key]):
            names = ", ".join(source.columns[n].name for n in (*lacking, *source.key))
            what = "key" if source.is_window else "id"
            message = f"One {what} of {source.name} could come with two common keys, and so reach two shards."
            yield Crossing(source.name, f"{message} Declare PRIMARY KEY ({names}).", ("PRIMARY KEY", "PRIMARY"))


def other_verdicts(places: Places) -> Iterator[Crossing]:
    for source in places.program.inputs:
        if not source.common_key and places[source.name] is not Place.SHARED:
            cure = "Give it a common_key, or have the rules write another element."
            cause = f"Rules write {source.name} by common key, but every shard would get each of its own records"
            yield Crossing(source.name, f"{cause}. {cure}", roles=(Role.INPUT,))
    yield from _checks(places)
    yield from _clocks(places)
    for view in places.program.elements:
        if places[view.name] is Place.MERGED:
            yield from _merging(places, view)
        yield from _numbers(places, view)


def _numbers(places: Places, view: Element) -> Iterator[Crossing]:
    program, numbers = places.program, places.numbers
    cause = "by their place among all the records, which no shard knows"
    if places[view.name] is Place.SHARDED and view.access is not Access.LOCAL and any(numbers[view.name]):
        cure = (
            "Make it LOCAL and publish totals of it, or INSERT the records INTO a window whose key has the common key."
        )
        near = ("RETENTION", "EXPIRES_AT", "RETENTION_ROWS", "OVER")
        yield Crossing(view.title, f"{view.title} keys its rows {cause}. {cure}", near)
    elif places[view.name] is Place.MERGED and not lineage.is_append_only(program, view):
        sharded = (name for name in view.sources if places[name] is Place.SHARDED)
        if any(numbers.selected(view)) if view.name in places.folded else any(any(numbers[name]) for name in sharded):
            cure = "Total them by common key first, or INSERT the records INTO a window whose key has it."
            yield Crossing(view.title, f"{view.title} spans keys, and tells records apart {cause}. {cure}")


def _checks(places: Places) -> Iterator[Crossing]:
    program = places.program
    spreading = {  # Each sharded element that a shared event changes, with that event's input.
        element.name: source.name
        for source in program.inputs
        if places[source.name] is Place.SHARED
        for element in lineage.reached_in_event(program, source)
        if places[element.name] is Place.SHARDED
    }
    in_part = "a shard would refuse its own part of it while the others post theirs"
    for check in program.checks:
        if places[check.element] is Place.MERGED:
            cure = "Check rows by common key, or make it a view that lists the rows out of bounds."
            message = f"{check.element} spans keys, so no shard can judge an event by it. {cure}"
            yield Crossing(check.name, message, roles=(Role.CHECK,))
        elif (origin := spreading.get(check.element)) and not (
            check.grouping and _balances(check.condition, check.grouping)
        ):
            cure = f"Check a stream that {origin} does not reach, or give {origin} a common_key."
            message = f"One event of {origin} changes {check.element} for many keys, and {in_part}. {cure}"
            yield Crossing(check.name, message, roles=(Role.CHECK,))
    for rule in program.procedures:
        is_exit = not isinstance(rule.code, Body)
        rejects = not isinstance(rule.code, Body) or any(isinstance(s, Raise) for s in walk(rule.code.statements))
        if rejects and (origin := spreading.get(rule.source)):
            cure = f"Give {origin} a common_key, or use a compiled rule that raises nothing."
            message = f"The rule {rule.name} can reject an event of {origin}, which is for many keys: {in_part}. {cure}"
            yield Crossing(rule.name, message, roles=(Role.PYTHON,))
        elif is_exit and places[rule.source] is Place.SHARED:
            cure = f"Compile it, or give {program[rule.source].title} a common_key."
            yield Crossing(rule.name, f"Every shard would call the exit {rule.name}. {cure}", roles=(Role.PYTHON,))


def _balances(condition: Expression, grouping: Grouping) -> bool:
    """Whether it is double entry: if it holds for each shard's rows, it holds for them all."""

    def is_linear(value: Expression) -> bool:
        if isinstance(value, Call):
            adds = value.function in (Function.ADD, Function.SUBTRACT, Function.NEGATE)
            widens = value.function is Function.CAST and value.type.scale >= value.arguments[0].type.scale
            return (adds or widens) and all(map(is_linear, value.arguments))
        if isinstance(value, ColumnRef) and value.index >= len(grouping.keys):
            total = grouping.aggregates[value.index - len(grouping.keys)]
            return (
                total.function in (AggregateFunction.SUM, AggregateFunction.COUNT)
                and not total.distinct
                and total.type != DOUBLE
            )
        return isinstance(value, Literal) and value.value == 0

    if not isinstance(condition, Call):
        return False
    if condition.function is Function.AND:
        return all(_balances(term, grouping) for term in condition.arguments)
    return condition.function is Function.EQUAL and all(map(is_linear, condition.arguments))


def _clocks(places: Places) -> Iterator[Crossing]:
    program, timed = places.program, lineage.timed_elements(places.program)
    read = _read_by_keyed_events(places)
    own_clock = "but a shard's clock sees only its own keys' times"
    for element in program.elements:
        place, retention, name = places[element.name], element.retention, element.title
        near = ("RETENTION", "EXPIRES_AT", "RETENTION_ROWS", "EMIT")
        if place is Place.SHARED:
            if (retention or element.closes_at) and element.name in timed and element.name in read:
                cure = "Leave event_time out, so that it goes by arrival."
                yield Crossing(name, f"Keyed events move the clock of {name}, {own_clock}. {cure}", near)
        elif retention and retention.rows:
            message = f"retention_rows counts the rows of every key in {name}. Use a retention by time."
            yield Crossing(name, message, ("RETENTION_ROWS",))
        elif retention and not element.is_window:
            cure = "Leave retention out: old ids are then kept on disk."
            yield Crossing(name, f"{name} forgets ids by the latest event time, {own_clock}. {cure}", near)
        elif (retention or element.closes_at) and place is Place.MERGED:
            cure = "Put the option on a view by common key, and total that here."
            yield Crossing(name, f"{name} spans keys, so no shard can tell when a row of it is due. {cure}", near)
        elif retention and element.name in timed:
            cure = "Leave event_time out of it and its sources, so that it goes by arrival."
            yield Crossing(name, f"{name} expires rows by the latest event time, {own_clock}. {cure}", near)
        elif element.closes_at and element.name in timed and (judge := _decided_by(program, element)):
            message = f"{name} closes buckets by the latest event time, {own_clock}, and {judge} depends on when."
            yield Crossing(name, f"{message} Leave emit out.", near)


def _read_by_keyed_events(places: Places) -> set[str]:
    program = places.program
    unshared = (element for element in program.elements if places[element.name] is not Place.SHARED)
    selects = (select for element in unshared for select in lineage.selects_into(program, element))
    opened = lineage.opened_windows(program, (p for p in program.procedures if places[p.source] is not Place.SHARED))
    return lineage.upstream_windows(program, opened.union(k.window for select in selects for k in select.lookups))


def _decided_by(program: Program, buckets: Element) -> str | None:
    """Something whose records or verdicts depend on when a bucket appears, and not only on what it holds."""
    following = lineage.influenced(program, [buckets.name])
    opened = (rule.name for rule in program.procedures if following & lineage.opened_windows(program, [rule]))
    checks = (check.name for check in program.checks if check.element in following)
    elements = (
        element.title
        for element in program.elements
        if element.name in following
        and (
            not element.is_window
            or (element is not buckets and (element.retention or lineage.is_append_only(program, element)))
            or any(failing_calls(program, element, from_groups=element is buckets))
        )
    )
    return next((name for names in (opened, checks, elements) for name in names), None)


def _merging(places: Places, view: Element) -> Iterator[Crossing]:
    program, name = places.program, view.title
    of_streams = lineage.is_append_only(program, view)
    if view.is_ancestry:
        window = program[view.sources[0]].title
        cure = f"Take common_key off {window}, so that every shard has the whole hierarchy."
        yield Crossing(name, f"The hierarchy in {name} links rows of different keys. {cure}", ("ANCESTORS",))
    for aggregate in view.grouping.aggregates if view.grouping else ():
        if aggregate.function is AggregateFunction.SUM and aggregate.type == DOUBLE:
            cause = f"{name} adds up DOUBLEs of several keys, whose sum depends on their order"
            yield Crossing(name, f"{cause}. CAST them to DECIMAL first.", ("SUM", "AVG"))
        elif of_streams and _goes_by_arrival(aggregate):
            cure = "Group by the common key, or write FIRST(x ORDER BY y, x), so that x settles a tie."
            near = ("FIRST", "LAST", "ANY_VALUE", "ARG_MIN", "ARG_MAX", "MIN_BY", "MAX_BY", "OVER", "LIMIT")
            yield Crossing(name, f"{name} chooses among the records of several keys by arrival. {cure}", near)
    if of_streams and view.top:
        cure = "Rank a window instead, or add the common key to PARTITION BY."
        yield Crossing(name, f"{name} ranks the records of several keys, ties by arrival. {cure}", ("OVER", "LIMIT"))
    for call in failing_calls(program, view, from_groups=view.name in places.folded):
        divides = call.function in (Function.DIVIDE, Function.MODULO)
        cure = "Divide by NULLIF(..., 0)." if divides else "Put it inside TRY(...)."
        cause = f"{call.sql or 'A value'} can fail in {name}, which spans keys and so cannot reject the event"
        yield Crossing(name, f"{cause}. {cure}", ("/", "%") if divides else (call.function.name,))


def _goes_by_arrival(aggregate: Aggregate) -> bool:
    chooses = aggregate.function in (AggregateFunction.FIRST, AggregateFunction.LAST)
    return chooses and all(key.value != aggregate.argument for key in aggregate.order)
