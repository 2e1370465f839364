"""A small program, and ways to drive an adapter's source or sink with no engine."""

import asyncio
import functools
from contextlib import asynccontextmanager
from pathlib import Path

import pyarrow as pa
import uvloop

from postline.adapters.contract import WindowChange, Writer
from postline.daemon.adapter_types import builder
from postline.views.sql import compile_program

SQL = """
CREATE STREAM payments (id BIGINT PRIMARY KEY, note TEXT);
CREATE STREAM clicks (id BIGINT);
CREATE WINDOW accounts (id BIGINT PRIMARY KEY, note TEXT);
CREATE WINDOW holds (id BIGINT PRIMARY KEY);
CREATE VIEW held AS SELECT id FROM holds WHERE id > 0;
CREATE VIEW releases AS SELECT id FROM changes(held);
CREATE VIEW alerts AS SELECT id, note FROM payments;
CREATE VIEW notes AS SELECT note, COUNT(*) AS n FROM payments GROUP BY note;
CREATE VIEW total AS SELECT COUNT(*) AS n FROM payments HAVING COUNT(*) < 5;
"""
PROGRAM = compile_program({"views.sql": SQL})


def in_uvloop(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        uvloop.run(asyncio.wait_for(test(*arguments, **named), 120))

    return run


def adapter(kind, **settings):
    return builder(kind)("way", settings, PROGRAM, Path())


def tls(certificates, *names):
    return {name: str(getattr(certificates, name)) for name in names or ("ca", "certificate", "key")}


@asynccontextmanager
async def connected(end, start):
    """`start` is a source's progress, or a sink's folder. Gives a sink's places."""
    try:
        yield await end.connect(Writer("log", 1, 100, start) if isinstance(start, Path) else start)
    finally:
        await end.close()


async def gather(arrivals, events):
    """Arrivals that hold at least so many events."""
    taken = []
    while sum(len(each.events) for each in taken) < events:
        taken.append(await anext(arrivals))
    return taken


def ids(arrivals, name="payments"):
    parts = [each.parts[name] for each in arrivals if name in each.parts]
    return [number for part in parts for number in part.decoded.records["id"].to_pylist()]


def alerts(*numbers, note="x"):
    return pa.table({"id": pa.array(numbers, pa.int64()), "note": pa.array([note] * len(numbers), pa.string())})


def notes(rows, deleted=(), refill=False):
    table = pa.table({"note": pa.array(list(rows), pa.string()), "n": pa.array(list(rows.values()), pa.int64())})
    return WindowChange("notes", pa.table({"note": pa.array(deleted, pa.string())}), table, refill)
