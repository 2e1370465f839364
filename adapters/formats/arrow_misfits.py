"""Tells which values of a typed column may not fit the declared type, so that only those need pass through text."""

import pyarrow as pa
import pyarrow.compute as pc

from postline.views.plan.types import DAY_MAX, DAY_MIN, Kind, Type

_TICKS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6}


def misfits(declared: Type, values: pa.Array) -> pa.Array:
    """True for each that seems not to. It may err either way, which costs only time."""
    kind = values.type
    if declared.kind is Kind.DOUBLE and pa.types.is_floating(kind):
        found = pc.invert(pc.is_finite(values.cast(pa.float64())))
    elif declared.is_exact and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        limit = 10.0 ** (declared.precision - declared.scale) if declared.kind is Kind.DECIMAL else 2.0**63
        found = pc.greater_equal(pc.abs(values.cast(pa.float64(), safe=False)), limit)
        if pa.types.is_decimal(kind) and declared.scale < kind.scale:
            wide = values.cast(pa.decimal256(kind.precision, kind.scale))
            cut = wide.cast(pa.decimal256(kind.precision, declared.scale), safe=False)
            found = pc.or_(found, pc.not_equal(cut.cast(wide.type, safe=False), wide))
    elif declared.kind is Kind.TIMESTAMP and pa.types.is_timestamp(kind) and kind.unit == "ns":
        nanos = values.view(pa.int64())
        found = pc.not_equal(pc.multiply(pc.divide(nanos, 1000), 1000), nanos)
    elif declared.kind is Kind.TIMESTAMP and pa.types.is_timestamp(kind):
        found = _outside_calendar(values.view(pa.int64()), _TICKS_PER_DAY[kind.unit])
    elif declared.kind is Kind.DATE and pa.types.is_date32(kind):
        found = _outside_calendar(values.view(pa.int32()), 1)
    else:
        return pa.repeat(False, len(values))
    return found.fill_null(False)


def _outside_calendar(ticks: pa.Array, per_day: int) -> pa.Array:
    return pc.or_(pc.less(ticks, DAY_MIN * per_day), pc.greater_equal(ticks, (DAY_MAX + 1) * per_day))
