"""The numbers that stand for decimals, dates and times in Avro, Protobuf and Kafka Connect, and their spellings."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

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
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def misfit(what: str) -> list[str]:
    """A value that no column takes, and that the refusal shows."""
    return [f"<{what}>"]


def decimal_of(unscaled: bytes, scale: int) -> object:
    """The bytes are big-endian two's complement."""
    if not 0 < len(unscaled) <= _DECIMAL_BYTES_MAX or abs(scale) > 1000:
        return misfit(f"a decimal of {len(unscaled)} bytes at scale {scale}")
    return format(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"), "f")


def decimal_bytes(unscaled: int) -> bytes:
    return unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)


def date_of(days: int) -> object:
    try:
        return _EPOCH.date() + timedelta(days)
    except OverflowError:
        return misfit("outside the years 1 to 9999")


def instant_of(ticks: int, ticks_per_second: int) -> object:
    micros, finer = divmod(ticks * (10**9 // ticks_per_second), 1000)
    try:
        instant = _EPOCH + timedelta(0, 0, micros)
    except OverflowError:
        return misfit("outside the years 1 to 9999")
    return instant.isoformat(timespec="microseconds").replace("+00:00", f"{finer:03}Z") if finer else instant
