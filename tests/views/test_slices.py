"""Copies, an index's growth and the heap's compaction all go on in slices, between passes that change the rows."""

from collections import Counter
from random import Random

import pyarrow as pa

from postline.views.events import Op
from tests.views.random_driver import Driver, rows_of

SQL = """
    CREATE WINDOW notes (k BIGINT PRIMARY KEY, note TEXT);
    CREATE STREAM reads (id TEXT PRIMARY KEY, k BIGINT);
    CREATE VIEW seen AS SELECT r.id, n.note FROM reads r JOIN notes n ON n.k = r.k;
"""


def churn(random, driver, notes, keys):
    events = []
    for _ in range(random.randrange(1, 80)):
        k, luck = random.randrange(keys), random.random()
        if luck < 0.2:
            events.append(("reads", Op.UPSERT, {"id": f"read number {random.random()}", "k": k}))
        elif luck < 0.4:
            notes.pop(k, None)
            events.append(("notes", Op.DELETE, {"k": k}))
        else:
            notes[k] = f"{random.random()}" * random.randrange(12)
            events.append(("notes", Op.UPSERT, {"k": k, "note": notes[k]}))
    driver.post(events)


def test_a_copy_holds_one_moment_while_rows_change_and_tables_grow():
    random, notes = Random(1), {}
    driver, sliced = Driver(random, SQL), Counter()
    for keys in range(300, 9000, 600):
        for _ in range(12):
            churn(random, driver, notes, keys)
        whole, copies = driver.engine.snapshot(), driver.engine.copy_state()
        for name, copy in copies.items():
            slices = []
            while (rows := copy.next()) is not None:
                slices.append(rows)
                if random.random() < 0.1:
                    churn(random, driver, notes, keys)
            sliced[name] += len(slices) > 1
            found, expected = (Counter(map(str, each.to_pylist())) for each in (pa.concat_tables(slices), whole[name]))
            assert found == expected, name
        assert dict(rows_of(driver.engine.rows("notes"), driver.program["notes"].columns)) == notes
        wanted = pa.record_batch({"k": range(keys)})
        assert sorted(driver.engine.find("notes", wanted)["k"].to_pylist()) == sorted(notes)
    assert {name for name, count in sliced.items() if count} == {"notes.0", "reads.parked", "waits"}


def test_memory_is_flat_under_updates_and_deletes_of_long_text():
    random = Random(2)
    driver, sizes = Driver(random, "CREATE WINDOW notes (k BIGINT PRIMARY KEY, note TEXT)"), []
    for _ in range(200):
        driver.upsert("notes", *((k := random.randrange(500), "x" * k) for _ in range(50)))
        driver.post([("notes", Op.DELETE, {"k": random.randrange(500)}) for _ in range(50)])
        sizes.append(driver.engine.window_sizes()["notes"][1])
    assert max(sizes[100:]) < 1.3 * max(sizes[:100]) < 1_000_000
