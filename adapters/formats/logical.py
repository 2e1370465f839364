"""The numbers that stand for decimals, dates and times in Avro, Protobuf and Kafka Connect, and their spellings."""

from datetime import UTC, date, datetime, timedelta

import msgspec

from postline.views.plan.types import DAY_MAX, DAY_MIN

DATES = frozenset(["date", "io.debezium.time.Date", "org.apache.kafka.connect.data.Date"])
DECIMALS = frozenset(["decimal", "org.apache.kafka.connect.data.Decimal"])
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
TICKS_PER_SECOND = {
    **{
        name: ticks
        for unit, ticks in {"millis": 10**3, "micros": 10**6, "nanos": 10**9}.items()
        for name in (f"timestamp-{unit}", f"local-timestamp-{unit}")
    },
    "org.apache.kafka.connect.data.Timestamp": 10**3,
    "io.debezium.time.Timestamp": 10**3,
    "io.debezium.time.MicroTimestamp": 10**6,
    "io.debezium.time.NanoTimestamp": 10**9,
}
_DECIMAL_BYTES_MAX = 64
_EPOCH = date(1970, 1, 1)
_SECONDS_MIN, _SECONDS_MAX = DAY_MIN * 86_400, (DAY_MAX + 1) * 86_400 - 1
_quoted = msgspec.json.Encoder().encode  # Far quicker than isoformat.


def misfit(what: str) -> list[str]:
    """A value that no column takes, and that the refusal shows."""
    return [f"<{what}>"]


def decimal_of(unscaled: bytes, scale: int) -> object:
    """The bytes are big-endian two's complement."""
    if not 0 < len(unscaled) <= _DECIMAL_BYTES_MAX or not -1000 <= scale <= 1000:
        return misfit(f"a decimal of {len(unscaled)} bytes at scale {scale}")
    number = int.from_bytes(unscaled, signed=True)
    if scale <= 0:
        return str(number * 10**-scale)
    digits = str(number)
    if len(digits) <= scale + 1:
        digits = digits.zfill(scale + 1 + (number < 0))
    return f"{digits[:-scale]}.{digits[-scale:]}"


def decimal_bytes(unscaled: int) -> bytes:
    return unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)


def date_of(days: int) -> object:
    try:
        return _EPOCH + timedelta(days)
    except OverflowError:
        return misfit("outside the years 1 to 9999")


def instant_of(ticks: int, ticks_per_second: int) -> object:
    return instant_at(ticks // ticks_per_second, ticks % ticks_per_second * (10**9 // ticks_per_second))


def instant_at(seconds: int, nanos: int) -> object:
    if not _SECONDS_MIN <= seconds <= _SECONDS_MAX or not 0 <= nanos < 10**9:
        return misfit("outside the years 1 to 9999")
    instant = datetime.fromtimestamp(seconds, UTC)
    return f"{_quoted(instant)[1:-2].decode()}.{str(nanos + 10**9)[1:].rstrip('0')}Z" if nanos else instant
