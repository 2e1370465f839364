"""Functions of dates and times. All work in microseconds since 1970, and a result outside the years 1 to 9999 fails."""

from postline.views.functions import zones
from postline.views.functions.calendar import civil, days_of, month_length
from postline.views.functions.comparison import micros
from postline.views.functions.step import Computation, Step, strict
from postline.views.plan.expressions import Function, Part
from postline.views.plan.types import DATE, DAY_MAX, DAY_MIN, MICROS_PER_DAY, Type
from postline.views.runtime.datum import Datum
from postline.views.staging import Int, select, shared

MICROS_MIN, MICROS_MAX = DAY_MIN * MICROS_PER_DAY, (DAY_MAX + 1) * MICROS_PER_DAY - 1
MONTHS_MAX = 10_000 * 12
_OUTSIDE = "is outside the years 1 to 9999"
_FAR_OUTSIDE = 4 * MICROS_MAX  # No interval leads back from here.
# The microseconds in each, and in what it is a part of.
_CLOCK = {
    Part.HOUR: (3_600_000_000, MICROS_PER_DAY),
    Part.MINUTE: (60_000_000, 3_600_000_000),
    Part.SECOND: (1_000_000, 60_000_000),
    Part.MILLISECOND: (1_000, 60_000_000),
    Part.MICROSECOND: (1, 60_000_000),
}


def time_at(moment: Int, kind: Type) -> Datum:
    return Datum(kind, (moment.floored(MICROS_PER_DAY)[0] if kind == DATE else moment,))


@shared
def part_of(moment: Int, part: Part) -> Int:
    if part in _CLOCK:
        unit, within = _CLOCK[part]
        return moment.floored(within)[1].divided(unit)[0]
    days = moment.floored(MICROS_PER_DAY)[0]
    since_monday = (days + 3).floored(7)[1]
    if part in (Part.DOW, Part.ISODOW):
        return since_monday + 1 if part is Part.ISODOW else (since_monday + 1).divided(7)[1]
    if part in (Part.WEEK, Part.ISOYEAR):
        days += 3 - since_monday  # A week belongs to the year of its Thursday.
    year, month, day = civil(days)
    days_before = days - days_of(year, Int.of(1), 1)
    return {
        Part.YEAR: year,
        Part.ISOYEAR: year,
        Part.QUARTER: (month + 2).divided(3)[0],
        Part.MONTH: month,
        Part.DAY: day,
        Part.DOY: days_before + 1,
        Part.WEEK: days_before.divided(7)[0] + 1,
    }[part]


def _in_range(step: Step, moment: Int, source: Datum) -> Datum:
    step.fail(~moment.between(MICROS_MIN, MICROS_MAX), f"{_OUTSIDE}, for ", source)
    return time_at(moment, step.call.type)


@shared
def _month_number(moment: Int) -> Int:
    year, month, _ = civil(moment.floored(MICROS_PER_DAY)[0])
    return year * 12 + month - 1


@shared
def _day_in_month(month_number: Int, day: Int) -> Int:
    """Its midnight, or that of the month's last day."""
    year, months_before = month_number.divided(12)
    days = days_of(year, months_before + 1, day.min(month_length(year, months_before + 1)))
    return select(month_number.between(11, MONTHS_MAX + 12), days * MICROS_PER_DAY, Int.of(_FAR_OUTSIDE))


@shared
def _months_later(moment: Int, months: Int) -> Int:
    days, of_day = moment.floored(MICROS_PER_DAY)
    year, month, day = civil(days)
    return _day_in_month(year * 12 + month - 1 + months, day) + of_day


def _shift(step: Step, time: Datum, count: Datum, *_: Datum) -> Datum:
    months, length = step.integer(2), step.integer(3)
    moment = _months_later(micros(time), count.number * months) if months else micros(time)
    count_max = min(MONTHS_MAX // abs(months) if months else 2**62, (MICROS_MAX - MICROS_MIN) // max(abs(length), 1))
    is_sane = count.number.between(-count_max, count_max)
    return _in_range(step, select(is_sane, moment + count.number * length, Int.of(_FAR_OUTSIDE)), time)


def _bucket(step: Step, time: Datum, _months: Datum, _length: Datum, origin: Datum) -> Datum:
    months, length, moment = step.integer(1), step.integer(2), micros(time)
    if not months:
        return _in_range(step, moment - (moment - origin.number).floored(length)[1], time)
    month = _month_number(moment)
    first = month - (month - _month_number(origin.number)).floored(months)[1]
    return _in_range(step, _day_in_month(first, Int.of(1)), time)


def _boundaries(step: Step, start: Datum, end: Datum, *_: Datum) -> Datum:
    months, length = step.integer(2), step.integer(3)
    first, last = (
        _month_number(micros(time)).divided(months)[0] if months else micros(time).floored(length)[0]
        for time in (start, end)
    )
    return Datum.of_int(last - first)


def _date_part(step: Step, time: Datum, _: Datum) -> Datum:
    return Datum.of_int(part_of(micros(time), Part[step.word(1)]))


def _make_date(step: Step, year: Datum, month: Datum, day: Datum) -> Datum:
    in_month = (day.number - 1).below(month_length(year.number, month.number))
    exists = year.number.between(1, 9999) & month.number.between(1, 12) & in_month
    step.fail(~exists, "finds no date in the years 1 to 9999 for ", year, ", ", month, ", ", day)
    return Datum(DATE, (days_of(year.number, month.number, day.number),))


def _rezone(step: Step, time: Datum, _: Datum) -> Datum:
    convert = zones.to_local if step.call.function is Function.TO_LOCAL else zones.to_instant
    return _in_range(step, convert(micros(time), step.word(1)), time)


def _run_date(step: Step, days: Datum) -> Datum:
    step.site.workspace.reads_now = True
    return _in_range(step, step.site.workspace.now.value + days.number * MICROS_PER_DAY, days)


COMPUTATIONS: dict[Function, Computation] = {
    Function.SHIFT: strict(_shift),
    Function.BUCKET: strict(_bucket),
    Function.BOUNDARIES: strict(_boundaries),
    Function.DATE_PART: strict(_date_part),
    Function.MAKE_DATE: strict(_make_date),
    Function.RUN_DATE: strict(_run_date),
    Function.TO_LOCAL: strict(_rezone),
    Function.TO_INSTANT: strict(_rezone),
}
