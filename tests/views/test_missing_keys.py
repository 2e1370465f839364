"""The keys that parked events lack, as the engine tells them to a source."""

from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.views.engine import Engine
from postline.views.events import Events, record_schema
from postline.views.sql import compile_program

KEY = "a TEXT, n DECIMAL(12, 2), b TEXT, d DATE, t TIMESTAMP, f BOOLEAN"
PROGRAM = f"""
CREATE STREAM moves (card BIGINT, a TEXT, n DECIMAL(12, 3), b TEXT, d DATE, t TIMESTAMP, f BOOLEAN);
CREATE WINDOW cards (card BIGINT PRIMARY KEY);
CREATE WINDOW cards2 ({KEY}, PRIMARY KEY (b, n, a, d, t, f));
CREATE VIEW found AS SELECT m.card FROM moves m JOIN cards c ON c.card = m.card
JOIN cards2 w ON w.a = m.a AND w.n = m.n AND w.b = m.b AND w.d = m.d AND w.t = m.t AND w.f = m.f;
"""
TEXTS = st.text("',:1é\0", max_size=20)
KEYS = st.fixed_dictionaries(
    {
        "a": TEXTS,
        "n": st.decimals(-1000, 1000, places=2),
        "b": TEXTS,
        "d": st.dates(),
        "t": st.datetimes(timezones=st.just(UTC)),
        "f": st.booleans(),
    }
)


@cache
def compiled():
    engine = Engine(compile_program({"p.sql": PROGRAM}), capacity=1)
    return engine, engine.snapshot()


def new_engine():
    engine, empty = compiled()
    engine.restore(empty)
    return engine


def post(engine, name, records):
    element = engine.program[name]
    rows = [record | {"_op": 0, "_given": bytes(len(element.columns))} for record in records]
    engine.post(Events({name: pa.RecordBatch.from_pylist(rows, record_schema(element))}))


def missing(engine, window):
    return {frozenset(key.items()) for key in engine.missing_keys(window).to_pylist()}


@settings(max_examples=25)
@given(st.lists(KEYS, min_size=1, max_size=6))
def test_each_parked_event_names_the_key_that_it_lacks_now_and_a_snapshot_keeps_it(keys):
    engine = new_engine()
    post(engine, "moves", [key | {"card": -7} for key in keys * 2])
    assert (engine.missing_keys("cards").to_pylist(), missing(engine, "cards2")) == ([{"card": -7}], set())
    post(engine, "cards", [{"card": -7}])
    snapshot = engine.snapshot()
    new_engine().restore(snapshot)
    assert (missing(engine, "cards"), missing(engine, "cards2")) == (set(), {frozenset(key.items()) for key in keys})
    post(engine, "cards2", keys[:1])
    assert missing(engine, "cards2") == {frozenset(key.items()) for key in keys if key != keys[0]}


def test_a_value_that_the_key_cannot_hold_is_not_asked_for():
    engine = new_engine()
    post(engine, "cards", [{"card": 1}])
    move = {"card": 1, "a": "", "b": "", "d": date.min, "t": datetime.now(UTC), "f": True}
    post(engine, "moves", [move | {"n": Decimal("1.5")}, move | {"n": Decimal("2.001")}])
    assert engine.parked().num_rows == 2
    assert engine.missing_keys("cards2")["n"].to_pylist() == [Decimal("1.5")]
