"""The Gregorian calendar, staged. Days count from 1970, and nothing here is earlier than March of the year 0.

Years run from March within these sums, which puts the leap day last.
"""

from postline.views.staging import Int, select

_DAYS_TO_1970 = 719_468


def civil(days: Int) -> tuple[Int, Int, Int]:
    """The year, month and day."""
    century, quarters = ((days + _DAYS_TO_1970) * 4 + 3).divided(146_097)  # In quarter days, centuries are even.
    year_of_century, quarters = (quarters | 3).divided(1_461)
    months, fifths = ((quarters >> 2) * 5 + 2).divided(153)
    next_year = (months >= 10).as_int()
    return century * 100 + year_of_century + next_year, months + 3 - 12 * next_year, fifths.divided(5)[0] + 1


def days_of(year: Int, month: Int, day: Int | int) -> Int:
    early = (month <= 2).as_int()
    years, months = year - early, month + 12 * early - 3
    centuries = years.divided(100)[0]
    leap_days = (years >> 2) - centuries + (centuries >> 2)
    return years * 365 + leap_days + (months * 153 + 2).divided(5)[0] + day - (_DAYS_TO_1970 + 1)


def month_length(year: Int, month: Int) -> Int:
    century, of_century = year.divided(100)
    is_leap = select(of_century == 0, century, of_century) & 3 == 0
    return select(month == 2, 28 + is_leap.as_int(), 30 + ((month + (month >> 3)) & 1))
