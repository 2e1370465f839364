"""The bound of a pass, against a model that goes record by record."""

from dataclasses import replace

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.arrivals import Arrival
from postline.daemon.bounds import Awaited, Bounds
from postline.views.operators.clocks import AHEAD_US_MAX, NO_TIME
from postline.views.plan.types import MICROS_PER_DAY
from postline.views.sql import compile_program
from tests.daemon.harness import part

SQL = """
CREATE STREAM timed (ts TIMESTAMP) WITH (event_time = ts);
CREATE STREAM timed_later (id BIGINT, ts DATE);
CREATE STREAM untimed (ts TIMESTAMP);
CREATE OUTPUT WINDOW recent (day DATE, id BIGINT PRIMARY KEY) WITH (event_time = day, retention = INTERVAL '1 day');
INSERT INTO recent SELECT ts, id FROM timed_later;
"""
PROGRAM = compile_program({"views.sql": SQL})
TODAY = 7
inputs, partitions = st.sampled_from(["timed", "timed_later", "untimed"]), st.sampled_from("pq")
records = st.lists(st.tuples(inputs, partitions, st.none() | st.integers(0, TODAY + 1)), max_size=6)
awaited = st.lists(st.builds(Awaited, st.just("bus"), inputs, st.none() | partitions), max_size=2)


def arrival_of(records):
    parts = {}
    for name in dict.fromkeys(name for name, _, _ in records):
        own = [(partition, day) for input, partition, day in records if input == name]
        indexes = pa.array(["pq".index(partition) for partition, _ in own], pa.int32())
        rows = [{} if day is None else {"ts": f"1970-01-{day + 1:02}"} for _, day in own]
        parts[name] = replace(part(name, rows, PROGRAM), partitions=lambda indexes=indexes: ("pq", indexes))
    order = pa.array([list(parts).index(name) for name, _, _ in records], pa.uint16())
    return Arrival(parts, order if len(parts) > 1 else None)


@given(st.lists(st.tuples(records, awaited, st.none() | st.integers(0, TODAY)), max_size=4))
def test_the_bound_is_where_a_partition_that_is_overtaken_or_awaited_stands(passes):
    bounds, latest = Bounds(PROGRAM), {}
    for records, behind, withheld in passes:
        held, front = [], withheld or 0
        for name, partition, day in records:
            if name != "untimed" and day is not None and day <= TODAY:
                standing = latest[name, partition] = max(day, latest.get((name, partition), 0))
                held += [standing * MICROS_PER_DAY] * (standing < front)
                front = max(front, day)
        for _, name, partition in behind:
            seen = [day for key, day in latest.items() if key[0] == name and partition in (key[1], None)]
            held += [min(seen) * MICROS_PER_DAY if seen else NO_TIME] * (name != "untimed")
        now, withheld = TODAY * MICROS_PER_DAY - AHEAD_US_MAX, withheld and withheld * MICROS_PER_DAY
        assert bounds.of(arrival_of(records), "bus", behind, withheld, now) == min(held, default=None)
