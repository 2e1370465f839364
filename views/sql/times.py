"""The functions of dates and times, each lowered to the few that the plan has.

AT TIME ZONE turns an instant into a local time, which has a type of its own, and a local time or a date into an
instant.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import LOCAL_TIME, Call, ColumnRef, Expression, Function, Literal, Part
from postline.views.plan.types import BIGINT, DATE, DOUBLE, TEXT, TIMESTAMP, Type
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, common_type, convert, describe, is_time, is_zoneless
from postline.views.sql.intervals import UNITS, Interval, unit_name, unit_named
from postline.views.sql.literals import Mistyped, integer, moment
from postline.views.sql.operations import call, quoted_text, whole

EPOCH = Literal(0, TIMESTAMP)
_ONCE, _DAY, _TICK = integer(1), UNITS["day"], UNITS["microsecond"]
_PARTS = {
    **{part.name.lower(): part for part in Part},
    **{"dayofmonth": Part.DAY, "dayofyear": Part.DOY, "dayofweek": Part.DOW, "weekday": Part.DOW},
    "weekofyear": Part.WEEK,
}
PART_NAMES = (*_PARTS, "epoch")


def as_time(value: Expression) -> Expression:
    if value is NULL or (isinstance(value, Literal) and value.type == TEXT):
        return convert(value, common_type((value, Literal(0, DATE))))
    if not is_time(value.type):
        raise Mistyped(f"This needs a DATE or a TIMESTAMP, not {describe(value.type)}. CAST it to one.")
    return value


def shifted(time: Expression, interval: Interval, sql: str, count: Expression = _ONCE) -> Expression:
    """The time plus so many intervals. From a DATE it gives a TIMESTAMP."""
    time = as_time(time)
    return _shift(time, interval, _with_clock(time.type), sql, whole(count))


def add_or_subtract(function: Function, left: Expression, right: Expression, sql: str) -> Expression:
    """Of two values, at least one of which is a time."""
    if function is Function.ADD and right.type == DATE:
        left, right = right, left
    if function is Function.SUBTRACT and right is not NULL and not right.type.is_exact:
        left, right = as_time(left), as_time(right)
        if left.type == right.type == DATE:
            return _boundaries(right, left, _DAY)
        raise Mistyped("Only a DATE can be subtracted from a DATE. Use date_diff('second', start, end).")
    if left.type != DATE:
        raise Mistyped(
            f"Arithmetic on a {TIMESTAMP} needs a unit. Add or subtract an INTERVAL, such as INTERVAL '1 day'."
        )
    return _shift(left, _DAY * (1 if function is Function.ADD else -1), DATE, sql, whole(right))


def date_trunc(values: Sequence[Expression], sql: str) -> Expression:
    width, time = unit_named(quoted_text(values[0], "unit", "month")), as_time(values[1])
    return _bucket(time, width, _origin(width), _with_clock(time.type), sql)


def time_bucket(width: Interval, time: Expression, anchor: Interval | Expression | None, sql: str) -> Expression:
    """The anchor is an offset, an origin or a zone."""
    if width.months < 0 or width.length < 0 or bool(width.months) == bool(width.length):
        raise Mistyped("A bucket's width is positive, and either whole months or a fixed length.")
    time, origin = as_time(time), _origin(width)
    if isinstance(anchor, Interval):
        start = _bucket(shifted(time, anchor * -1, sql), width, origin, _with_clock(time.type), sql)
        return _shift(start, anchor, time.type, sql)
    if isinstance(anchor, Literal) and isinstance(anchor.value, str) and not anchor.value[:1].isdigit():
        zone = _zone(anchor)
        if time.type != TIMESTAMP:
            raise Mistyped(
                f"Only an instant has a bucket in a zone, and this is {describe(time.type)}. Leave the zone out."
            )
        if not width.micros:
            local = _bucket(to_local(time, zone, sql), width, origin, LOCAL_TIME, sql)
            return call(Function.TO_INSTANT, (local, zone), TIMESTAMP, sql)
        origin = moment(datetime(2000, 1, 3, tzinfo=ZoneInfo(str(zone.value))).isoformat(), TIMESTAMP)
    elif anchor is not None:
        given = convert(as_time(anchor), TIMESTAMP)
        if not isinstance(given, Literal) or given.nullable:
            raise Mistyped("Write a bucket's origin as a literal, such as TIMESTAMP '2026-01-01 06:00:00'.")
        return _bucket(time, width, given, time.type if anchor.type == DATE else _with_clock(time.type), sql)
    return _bucket(time, width, origin, time.type, sql)


def date_part(name: str, time: Expression, sql: str) -> Expression:
    time, name = as_time(time), unit_name(name)
    if name == "epoch":
        return seconds_between(EPOCH, time, sql)
    if name not in _PARTS:
        cure = did_you_mean(name, PART_NAMES) or f" The parts are {', '.join(PART_NAMES)}."
        raise Mistyped(f"The part {name[:40]!r} is not supported.{cure}")
    return call(Function.DATE_PART, (time, Literal(_PARTS[name].name, TEXT)), BIGINT)


def seconds_between(start: Expression, end: Expression, sql: str) -> Expression:
    micros = convert(_boundaries(start, end, _TICK), DOUBLE)
    return operations.arithmetic(Function.DIVIDE, micros, Literal(1e6, DOUBLE), sql)


def date_diff(values: Sequence[Expression], sql: str) -> Expression:
    unit, start, end = unit_named(quoted_text(values[0], "unit", "day")), as_time(values[1]), as_time(values[2])
    if unit == UNITS["week"]:
        return operations.divide_whole(_boundaries(start, end, _DAY), integer(7), sql)
    return _boundaries(start, end, unit)


def since_1970(unit: str, time: Expression, sql: str) -> Expression:
    return _boundaries(EPOCH, as_time(time), UNITS[unit])


def epoch_ms(value: Expression, sql: str) -> Expression:
    """From a time to milliseconds since 1970, or from those to a time."""
    if value.type.is_exact:
        return shifted(EPOCH, UNITS["millisecond"], sql, value)
    return since_1970("millisecond", value, sql)


def to_timestamp(seconds: Expression, sql: str) -> Expression:
    micros = operations.arithmetic(Function.MULTIPLY, seconds, integer(1_000_000), sql)
    return shifted(EPOCH, _TICK, sql, convert(micros, BIGINT, sql))


def last_day(values: Sequence[Expression], sql: str) -> Expression:
    month = UNITS["month"]
    return _shift(_bucket(as_time(values[0]), month, _origin(month), DATE, sql), Interval(1, -1), DATE, sql)


def make_date(values: Sequence[Expression], sql: str) -> Expression:
    return call(Function.MAKE_DATE, tuple(map(whole, values)), DATE, sql)


def at_time_zone(time: Expression, zone: Expression, sql: str) -> Expression:
    if time.type == TEXT:
        raise Mistyped("Say what this text is: TIMESTAMP goes before a local time, and TIMESTAMPTZ before an instant.")
    time = as_time(time)
    if is_zoneless(time):
        return call(Function.TO_INSTANT, (time, _zone(zone)), TIMESTAMP, sql)
    return to_local(time, zone, sql)


def to_local(instant: Expression, zone: Expression, sql: str) -> Expression:
    return call(Function.TO_LOCAL, (instant, _zone(zone)), LOCAL_TIME, sql)


def bucket_end(key: Expression) -> Expression | None:
    """The instant at which a key's bucket ends, from the key as column 0. None if the key is no bucket of time.

    A key never falls as time passes, so each of its steps is undone in turn, to find the first time with a later key.
    """
    bound, is_bucket = shifted(ColumnRef(0, key.type, key.nullable), _TICK, "") if is_time(key.type) else key, False
    while isinstance(key, Call) and is_time(key.type) and is_time(key.arguments[0].type):
        earlier = _first_reaching(key, bound)
        if earlier is None:
            break
        is_bucket |= key.function is Function.BUCKET or (key.function is Function.CAST and key.type == DATE)
        key, bound = key.arguments[0], earlier
    if not is_bucket:
        return None
    end_of_time = moment("9999-12-31 23:59:59.999999", TIMESTAMP)
    return operations.coalesce((operations.tried(bound, ""), end_of_time), "")


def _first_reaching(step: Call, bound: Expression) -> Expression | None:
    """The earliest argument for which a step gives at least the bound."""
    source, *rest = step.arguments
    if step.type == DATE and step.function in (Function.CAST, Function.SHIFT, Function.BUCKET):
        bound = _next_start(bound, _DAY, EPOCH)
    match step.function, rest:
        case Function.CAST, _:
            return bound
        case Function.BUCKET, [Literal(int(months)), Literal(int(length)), Literal() as origin]:
            return _next_start(bound, Interval(months, 0, length), origin)
        case Function.SHIFT, [Literal(int(count)), Literal(int(months)), Literal(int(length))]:
            return shifted(shifted(bound, Interval(0, 0, length) * -count, ""), Interval(months) * -count, "")
        case Function.TO_INSTANT, [zone]:
            return call(Function.TO_LOCAL, (bound, zone), TIMESTAMP)
        case Function.TO_LOCAL, [zone] if not _has_zone(source):
            # Where the clocks went back to the bound, the bucket ended the first time that they showed it.
            last = call(Function.TO_INSTANT, (shifted(bound, _TICK * -1, ""), zone), TIMESTAMP)
            ends = shifted(last, _TICK, ""), call(Function.TO_INSTANT, (bound, zone), TIMESTAMP)
            return call(Function.LEAST, ends, TIMESTAMP)
        case Function.TO_LOCAL, [zone]:  # Among several zones the choice above would double at each.
            return call(Function.TO_INSTANT, (bound, zone), TIMESTAMP)
    return None


def _has_zone(time: Expression) -> bool:
    return isinstance(time, Call) and (time.function is Function.TO_LOCAL or _has_zone(time.arguments[0]))


def _next_start(bound: Expression, width: Interval, origin: Literal) -> Expression:
    """The first bucket's start that is not before the bound."""
    return shifted(_bucket(shifted(bound, _TICK * -1, ""), width, origin, TIMESTAMP, ""), width, "")


def _with_clock(kind: Type) -> Type:
    return TIMESTAMP if kind == DATE else kind


def _origin(width: Interval) -> Literal:
    return moment("2000-01-01" if width.months else "2000-01-03", TIMESTAMP)  # The second is a Monday.


def _shift(time: Expression, interval: Interval, result: Type, sql: str, count: Expression = _ONCE) -> Expression:
    return call(Function.SHIFT, (time, count, integer(interval.months), integer(interval.length)), result, sql)


def _bucket(time: Expression, width: Interval, origin: Literal, result: Type, sql: str) -> Expression:
    return call(Function.BUCKET, (time, integer(width.months), integer(width.length), origin), result, sql)


def _boundaries(start: Expression, end: Expression, unit: Interval) -> Expression:
    common_type((start, end))  # For its refusal of a local time with an instant.
    return call(Function.BOUNDARIES, (start, end, integer(unit.months), integer(unit.length)), BIGINT)


def _zone(value: Expression) -> Literal:
    name, zones = quoted_text(value, "time zone", "Europe/Berlin"), _zones()
    if name.lower() not in zones:
        cure = did_you_mean(name, zones.values()) or " Use an IANA name, such as 'America/New_York'."
        raise Mistyped(f"{name[:40]!r} is not a time zone.{cure}")
    return Literal(zones[name.lower()], TEXT)


@cache
def _zones() -> dict[str, str]:
    """A result may not depend on the zone that the machine is set to."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
