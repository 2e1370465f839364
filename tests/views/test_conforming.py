"""Old rows in new columns."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from postline.views.conforming import conformed


def legs(**fields):
    return pa.list_(pa.struct(fields))


@pytest.mark.parametrize(
    ("value", "old", "new", "wanted"),
    [
        (Decimal("1.50"), pa.decimal64(9, 2), pa.decimal128(30, 4), Decimal("1.5")),
        (Decimal("1.50"), pa.decimal64(9, 2), pa.decimal64(2, 1), Decimal("1.5")),
        (Decimal("1.55"), pa.decimal64(9, 2), pa.decimal64(9, 1), None),
        (Decimal("100"), pa.decimal64(9, 2), pa.decimal64(4, 2), None),
        (Decimal("1.50"), pa.decimal64(9, 2), pa.int64(), None),
        (Decimal("1.50"), pa.decimal64(9, 2), pa.string(), "1.50"),
        (7, pa.int64(), pa.decimal64(4, 2), 7),
        (0.1, pa.float64(), pa.decimal64(4, 2), Decimal("0.1")),
        (0.125, pa.float64(), pa.decimal64(4, 2), None),
        (1e20, pa.float64(), pa.decimal128(30, 2), 10**20),
        (Decimal("0.10"), pa.decimal64(9, 2), pa.float64(), 0.1),
        (2**53 + 1, pa.int64(), pa.float64(), None),
        (5, pa.int64(), pa.bool_(), None),
        (5, pa.int64(), pa.timestamp("us", "UTC"), None),
        (date(2026, 1, 1), pa.date32(), pa.timestamp("us", "UTC"), datetime(2026, 1, 1, tzinfo=UTC)),
        (datetime(2026, 1, 1, 9), pa.timestamp("us", "UTC"), pa.date32(), None),
        (
            [{"a": 1, "b": 2}],
            legs(a=pa.int64(), b=pa.int64()),
            legs(B=pa.decimal64(4, 2), c=pa.string()),
            [{"B": 2, "c": None}],
        ),
        ([None, {"a": 1}], legs(a=pa.int64()), legs(a=pa.string()), [None, {"a": "1"}]),
        ([{"a": 0.125}], legs(a=pa.float64()), legs(a=pa.decimal64(4, 2)), None),
        ([{"a": 1}], legs(a=pa.int64()), pa.string(), None),
        (1, pa.int64(), legs(a=pa.int64()), None),
    ],
)
@pytest.mark.parametrize("holder", [pa.record_batch, pa.table])
def test_an_old_value_is_converted_exactly_or_not_at_all(holder, value, old, new, wanted):
    rows, schema = holder({"v": pa.array([None, value, None], old)}).slice(1), pa.schema({"V": new, "added": new})
    if wanted is None:
        with pytest.raises(pa.ArrowInvalid):
            conformed(rows, schema)
    else:
        assert conformed(rows, schema).to_pydict() == {"V": [wanted, None], "added": [None, None]}
