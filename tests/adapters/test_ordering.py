from decimal import Decimal

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.ordering import in_order

AMOUNTS = st.integers(-70_000, 70_000).map(lambda cents: Decimal(cents).scaleb(-2))


@given(st.lists(st.tuples(st.integers(0, 1), AMOUNTS)), st.booleans(), st.booleans())
def test_narrow_decimals_go_by_value(pairs, is_alone, descends):
    schema = pa.schema([(".branch", pa.int64()), ("amount", pa.decimal64(18, 2))])
    rows = [dict(zip(schema.names, pair, strict=True)) for pair in pairs]
    names = schema.names[is_alone:]
    ordered = in_order(pa.Table.from_pylist(rows, schema), [(name, descends) for name in names])
    assert ordered.to_pylist() == sorted(rows, key=lambda row: [row[name] for name in names], reverse=descends)
