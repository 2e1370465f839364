"""Tables that follow a view whose columns or key have changed."""

from dataclasses import replace

import pyarrow as pa
import pytest

from postline.adapters.contract import Halted, Unavailable, WindowChange, Writer
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import BIGINT, TEXT, Column
from tests.adapters.messaging import in_uvloop

WRITER = Writer("log", epoch=1, commit=100)
A, B, C = (Column(name, BIGINT, nullable=False) for name in "abc")


async def publish(database, columns, key, writer=WRITER, **rows):
    """To a stream if there is no key, and otherwise a refill. Gives all the table's rows."""
    element = Element("t", Access.OUTPUT, bool(key), columns, key=key)
    sink, table = database.adapter(Program((element,), (), (), (), ""), outputs={"t": {}}).sink, pa.table(rows)
    try:
        await sink.connect(writer)
        if not key:
            await sink.send("t", table)
        await sink.publish({"t": 1}, [WindowChange("t", table.select(key)[:0], table, refill=True)] if key else [])
    finally:
        await sink.close()
    return database.run("SELECT * FROM t ORDER BY 1")


@in_uvloop
async def test_a_window_gains_columns_and_is_made_again_only_while_it_is_all_ours(database):
    await publish(database, (A,), (0,), a=[1])
    database.run("CREATE INDEX theirs ON t (a)")
    assert await publish(database, (A, B), (0,), a=[1], b=[2]) == [(1, 2)]
    database.run("DROP INDEX theirs")  # Which fails if it went with the table.
    with pytest.raises((Halted, Unavailable)):
        await publish(database, (B, C), (0,), replace(WRITER, log_id="another"), b=[0], c=[0])
    assert database.run("SELECT * FROM t") == [(1, 2)]
    assert await publish(database, (A, B), (0, 1), a=[1, 1], b=[2, 3]) == [(1, 2), (1, 3)]
    assert await publish(database, (replace(C, type=TEXT),), (0,), c=["x"]) == [("x",)]
    database.run("ALTER TABLE t ADD COLUMN remark TEXT", "UPDATE t SET remark = 'theirs'")
    with pytest.raises(Unavailable, match=r"no primary key .* Alter it, or name another table"):
        await publish(database, (A,), (0,), a=[1])
    assert database.run("SELECT * FROM t") == [("x", "theirs")]


@in_uvloop
async def test_a_stream_keeps_its_rows_and_gains_columns_and_the_mark(database):
    await publish(database, (A, B), (), a=[1], b=[2])
    rows = await publish(database, (A, C), (), a=[2, 3], c=[None, 5], _adjustment=["reversal", None])
    assert rows == [(1, 2, None, None), (2, None, None, "reversal"), (3, None, 5, None)]
    with pytest.raises(Unavailable, match="does not keep a TEXT"):
        await publish(database, (replace(A, type=TEXT),), (), a=["x"])
