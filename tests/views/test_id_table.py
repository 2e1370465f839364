from random import Random

import pyarrow as pa
import pytest

from postline.views.runtime.buffer import Arena
from postline.views.runtime.id_entries import IdTable


@pytest.mark.parametrize("steps", [[1] * 40, [3000] * 30, [6000, 90_000, 10]])
def test_a_table_that_grows_in_place_still_finds_every_id(steps):
    random, table, entries = Random(len(steps)), IdTable(Arena(1, 0)), []
    for step in steps:
        new = [(random.getrandbits(127) | 1, random.getrandbits(64)) for _ in range(step)]
        table.add(spelled(new))
        entries += new
    table.add(spelled([(mark, 0) for mark, _ in entries]))
    assert table.count.held == len(entries)
    assert table.entries() == spelled(sorted(entries))


def spelled(entries):
    return pa.py_buffer(
        b"".join(mark.to_bytes(16, "little") + verdict.to_bytes(8, "little") for mark, verdict in entries)
    )
