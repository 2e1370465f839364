"""One random dataflow on random input: every verdict, and after each turn every view, must be DuckDB's."""

from collections import Counter
from functools import cache
from random import Random

import duckdb
import pyarrow as pa

from postline.views.events import Op
from tests.views.random_dataflows import COLUMNS, INPUTS, RandomDataflow, random_record
from tests.views.random_driver import Driver

TURNS, CHANGES_A_TURN, EVENTS_A_TURN = 5, 20, 16


@cache
def _database():
    return duckdb.connect(config={"threads": 1, "scalar_subquery_error_on_multiple_rows": True})


def _naive(value):
    return value.replace(tzinfo=None) if getattr(value, "tzinfo", None) else value


class Judge:
    def __init__(self, generated):
        self.generated, self.database = generated, _database().cursor()
        self.windows = {name: {} for name in generated.inputs if name != "e"}
        self.streams = [r for r in generated.relations if r.is_stream and r.query]
        run = self.database.execute
        run("CREATE TEMP TABLE clock AS SELECT CAST(NULL AS TIMESTAMP) AS reading")
        for name in generated.inputs:
            run(f"CREATE TEMP TABLE {name} ({', '.join(f'{c} {COLUMNS[c][0]}' for c in INPUTS[name][0])})")
        if "e" in generated.inputs:
            run("ALTER TABLE e ADD _event BIGINT; ALTER TABLE e ADD _ts TIMESTAMP")
        self.schemas = {name: self.database.sql(f"FROM {name}").to_arrow_table().schema for name in generated.inputs}
        for view in generated.relations:
            if view.query:
                run(f"CREATE TEMP {'TABLE' if view.is_stream else 'VIEW'} {view.name} AS {view.query.theirs}")
            for stream in (stream for stream, window in generated.changes if window.name == view.name):
                hidden = "'' AS _op, 0 AS _event, CAST(NULL AS TIMESTAMP) AS _ts"
                run(f"CREATE TEMP TABLE {stream.name} AS SELECT *, {hidden} FROM {view.name}")
        self.seen = {stream.name: {} for stream, _ in generated.changes}

    def _insert(self, name, rows, schema):
        self.database.from_arrow(pa.Table.from_pylist(rows, schema)).insert_into(name)

    def _load(self, name):
        self.database.execute(f"DELETE FROM {name}")
        self._insert(name, list(self.windows[name].values()), self.schemas[name])

    def change(self, event, name, op, values):
        rows, (columns, keys, _) = self.windows[name], INPUTS[name]
        key, before = tuple(values[column] for column in columns[:keys]), dict(rows)
        if op is (Op.INSERT if key in rows else Op.UPDATE):
            return "KEY_EXISTS" if key in rows else "KEY_MISSING"
        rows[key] = rows.get(key, {}) | values
        if op is Op.DELETE:
            del rows[key]
        if self.generated.has_hierarchy and name == "a" and self._is_its_own_ancestor(key):
            self.windows[name] = before
            return "CYCLE"
        if self.generated.violations or self.generated.changes:
            self._load(name)
            if any(self.database.execute(query).fetchone() for query in self.generated.violations):
                self.windows[name] = before
                self._load(name)
                return "CHECK_FAILED"
            for stream, window in self.generated.changes:
                self._note_changes(event, stream.name, window)
        return "POSTED"

    def _is_its_own_ancestor(self, start):
        node = start
        while node in self.windows["a"]:
            if (node := (self.windows["a"][node]["g"],)) == start:
                return True
        return False

    def _note_changes(self, event, stream, window):
        table, before = self.database.sql(f"FROM {window.name}").to_arrow_table(), self.seen[stream]
        self.seen[stream] = after = {tuple(row[column] for column in window.key): row for row in table.to_pylist()}
        records = [row | {"_op": "delete"} for key, row in before.items() if key not in after]
        changed = ((key, row) for key, row in after.items() if row != before.get(key))
        records += [row | {"_op": "update" if key in before else "insert"} for key, row in changed]
        if records:
            schema = pa.schema([*table.schema, ("_op", pa.string()), ("_event", pa.int64()), ("_ts", pa.null())])
            self._insert(stream, [record | {"_event": event} for record in records], schema)

    def end_turn(self, first_event, records):
        """Post the records of `e` against the windows as they stand, and give the events that are rejected."""
        run = self.database.execute
        for name in self.windows:
            self._load(name)
        if records:
            self._insert("e", [r | {"_event": r["k"], "_ts": r["ts"]} for r in records], self.schemas["e"])
            run("UPDATE clock SET reading = GREATEST(reading, (SELECT MAX(ts) FROM e))")  # Whatever the verdict.
        self._fill_streams(first_event)
        faulty = (f"FROM ({query}) WHERE _event >= {first_event}" for query in self.generated.rejects)
        if rejected := {event for query in faulty for (event,) in run(query).fetchall()}:
            run(f"DELETE FROM e WHERE _event IN {list(rejected)}")
            self._fill_streams(first_event)
        return rejected

    def _fill_streams(self, first_event):
        for stream in self.streams:
            self.database.execute(f"""DELETE FROM {stream.name} WHERE _event >= {first_event};
                INSERT INTO {stream.name} FROM ({stream.query.theirs}) WHERE _event >= {first_event}""")

    def rows(self, relation):
        listing = ", ".join(column.ours for column in relation.columns)
        return Counter(self.database.execute(f"SELECT {listing} FROM {relation.name}").fetchall())

    def rows_unoptimised(self, relation):
        """DuckDB's optimiser gets about one program in 5,000 wrong, such as a union of one outer join with itself."""
        self.database.execute("PRAGMA disable_optimizer")
        return self.rows(relation)


def random_change(random, name):
    op = random.choice([Op.UPSERT, Op.UPSERT, Op.UPSERT, Op.INSERT, Op.UPDATE, Op.UPDATE, Op.DELETE, Op.DELETE])
    share, keys = {Op.UPDATE: 0.5, Op.DELETE: 0}.get(op, 1), INPUTS[name][1]
    record = random_record(random, name, 0)
    return name, op, {c: value for n, (c, value) in enumerate(record.items()) if n < keys or random.random() < share}


def try_dataflow(seed, views=(3, 6), turns=TURNS):
    """Gives the number of views and subqueries in the program."""
    generated, random = RandomDataflow(Random(seed), views), Random(seed)
    driver, judge = Driver(random, generated.sql), Judge(generated)
    for turn in range(turns):
        first = driver.engine.next_event
        names = random.choices(list(judge.windows), k=CHANGES_A_TURN) if judge.windows else []
        changes = [random_change(random, name) for name in names]
        expected = [judge.change(first + n, *change) for n, change in enumerate(changes)]
        events = range(first + len(changes), first + len(changes) + EVENTS_A_TURN * ("e" in generated.inputs))
        records = [random_record(random, "e", event) for event in events]
        rejected = judge.end_turn(first, records)
        expected += ["REJECTED" if event in rejected else "POSTED" for event in events]

        outcomes = driver.post([*changes, *(("e", Op.UPSERT, record) for record in records)])
        for n in range(len(changes), len(outcomes)):
            outcomes[n] = "REJECTED" if outcomes[n] in ("KEY_MISSING", "BAD_VALUE", "CHECK_FAILED") else outcomes[n]
        assert outcomes == expected, f"verdicts of turn {turn}: {outcomes} instead of {expected}"
        if random.random() < 0.1:
            driver.restart() if random.random() < 0.15 else driver.restore()
        for relation in generated.judged:
            ours = Counter(tuple(map(_naive, row)) for row in driver.rows(relation.name).elements())
            if ours != (theirs := judge.rows(relation)):
                theirs = judge.rows_unoptimised(relation)
            assert ours == theirs, f"{relation.name}, after turn {turn}, has {ours - theirs} for {theirs - ours}"
    return len(generated.relations) - len(generated.inputs)
