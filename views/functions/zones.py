"""Time zones, as tables of the instants at which their offsets change.

From 2100 on, every zone follows a yearly rule, and the calendar repeats every 400 years. So a table that reaches 2500
serves for ever.
"""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from postline.views.functions.tables import floor_entry
from postline.views.staging import Int, select, shared

_DAY, _MICROS = 86_400, 1_000_000
_FIRST, _REGULAR = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1830, 2100))
_CYCLE = 146_097 * _DAY
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@shared
def to_local(instant: Int, zone: str) -> Int:
    return instant + _offset(_changes(zone), instant)


@shared
def to_instant(local: Int, zone: str) -> Int:
    """A time that the clocks skipped keeps the old offset, and one that they showed twice is the later."""
    return local - _offset([(start + offset, offset) for start, offset in _changes(zone)], local)


def _offset(changes: list[tuple[int, int]], micros: Int) -> Int:
    seconds = micros.floored(_MICROS)[0]
    in_table = select(seconds < _REGULAR, seconds, _REGULAR + (seconds - _REGULAR).divided(_CYCLE)[1])
    return floor_entry(changes, in_table)[1] * _MICROS


@cache
def _changes(name: str) -> list[tuple[int, int]]:
    """Each instant and the offset from then on, in seconds. zoneinfo does not list them, so they are sought."""
    zone = ZoneInfo(name)

    def offset(instant: int) -> timedelta:
        return (_EPOCH + timedelta(0, instant)).astimezone(zone).utcoffset() or timedelta()

    # No offset has lasted under three days, and no yearly rule has one last under a month.
    samples = [*range(_FIRST, _REGULAR, 3 * _DAY), *range(_REGULAR, _REGULAR + _CYCLE + 28 * _DAY, 28 * _DAY)]
    changes = [(_FIRST, offset(_FIRST))]
    for start, end in pairwise(samples):
        while offset(end) != changes[-1][1]:
            before, after = max(start, changes[-1][0]), end
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if offset(middle) == changes[-1][1] else (before, middle)
            changes.append((after, offset(after)))
    return [(instant, int(shift.total_seconds())) for instant, shift in changes]
