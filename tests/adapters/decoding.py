"""What the tests of the decoders share: inputs to decode for, and a slow model of the conversion."""

import random
import re
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from itertools import accumulate

import pyarrow as pa
from hypothesis import strategies as st

from postline.adapters.arrivals import Messages
from postline.adapters.formats import Reading, decoder
from postline.views.events import Code, Op, record_schema
from postline.views.plan.types import BIGINT, Kind
from postline.views.sql import compile_program

BAD = "bad_value"
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](?P<exponent>[-+]?[0-9]+))?")
_INSTANT = re.compile(
    r"\d{4}-\d\d-\d\d([Tt ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6}(?P<finer>\d*))?)?([Zz]|[-+]\d\d(:?[0-5]\d)?)?)?",
    re.ASCII,
)
_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def declared(sql):
    return compile_program({"views.sql": sql}).inputs[0]


EVERY_KIND = declared(
    "CREATE STREAM k (id BIGINT NOT NULL, amount DECIMAL(18, 2), wide DECIMAL(38, 20), note TEXT, at TIMESTAMP, "
    "day DATE, ok BOOLEAN, x DOUBLE)"
)
_VALUES = {
    "amount": st.integers(1 - 10**18, 10**18 - 1).map(lambda n: Decimal(f"{n}e-2")),
    "wide": st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}e-20")),
    "note": st.text(),
    "at": st.datetimes(timezones=st.just(UTC)),
    "day": st.dates(),
    "ok": st.booleans(),
    "x": st.floats(allow_nan=False, allow_infinity=False),
}
EVERY_KIND_ROWS = st.lists(
    st.fixed_dictionaries({"id": st.integers(-(2**63), 2**63 - 1)} | {n: v | st.none() for n, v in _VALUES.items()}),
    min_size=1,
    max_size=4,
)


def messages_of(records):
    """With nothing between them, so that a reader that overran one would find the next."""
    offsets = pa.array(list(accumulate(map(len, records), initial=0)), pa.int64())
    return Messages(pa.py_buffer(b"".join(records)), offsets[:-1], offsets[1:])


def results(element, decoded):
    """For each record, its row or the code of its refusal."""
    decoded.records.validate(full=True)
    assert decoded.records.schema == record_schema(element)
    codes = {each["row"]: Code(each["code"]).name.lower() for each in decoded.refusals.to_pylist()}
    rows = decoded.records.to_pylist()
    assert decoded.refusals["row"].to_pylist() == [n for n, row in enumerate(rows) if row["_op"] == Op.REFUSED]
    return [codes.get(n, row) for n, row in enumerate(rows)]


def decode(element, records, format="json"):
    return results(element, decoder(element, Reading(format=format)).decode(messages_of(records)))


def value_of(kind, text):
    """What a text should be converted to, or BAD."""
    if kind.kind is Kind.TEXT:
        return text
    if kind.kind is Kind.BOOLEAN:
        return _TRUTHS.get(text.lower(), BAD)
    if kind.kind in (Kind.DATE, Kind.TIMESTAMP):
        return _instant_of(kind, text)
    if not (match := _NUMBER.fullmatch(text)):
        return BAD
    if kind.kind is Kind.DOUBLE:
        return BAD if abs(float(text)) == float("inf") else float(text)
    exponent = max(-1000, min(1000, int(match["exponent"] or 0)))
    units = Fraction(Decimal(re.split("[eE]", text)[0])) * Fraction(10) ** (exponent + kind.scale)
    fits = -(2**63) <= units < 2**63 if kind == BIGINT else abs(units) < 10**kind.precision
    return Decimal(int(units)).scaleb(-kind.scale, Context(prec=40)) if fits and units.denominator == 1 else BAD


def _instant_of(kind, text):
    match = _INSTANT.fullmatch(text)
    if not match or (match["finer"] or "").strip("0"):
        return BAD
    try:
        local = datetime.fromisoformat(text.upper())
        if kind.kind is Kind.DATE:
            since_midnight = local.replace(tzinfo=None) - datetime(local.year, local.month, local.day)
            return local.date() if since_midnight == (local.utcoffset() or timedelta()) else BAD
        return local.astimezone(UTC) if local.tzinfo else local.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return BAD


def reasons(decoded):
    return decoded.refusals["reason"].to_pylist()


def damaged(records, count):
    """Copies of these records, each with a few bytes changed, added or removed."""
    rng = random.Random(count)
    for _ in range(count):
        record = bytearray(rng.choice(records))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(record) + 1)
            record[at : at + rng.choice([0, 1, 1, 1, 3, 999])] = rng.choice([b"", b"\0", b"\xff" * 9, rng.randbytes(1)])
        yield bytes(record)
