"""Compare what a contender published with what DuckDB computed. No code of Postline's takes part."""

import tempfile

import duckdb
import redis
from confluent_kafka import Message

from benchmarks.peers.workloads import JOURNAL


def published(broker, view):
    """Lists of values: every line of the journal, or a window's last row for each key."""
    if view == JOURNAL:
        yield from (map(Message.value, batch) for batch in broker.batches(view))
        return
    latest = {}
    for batch in broker.batches(view):
        latest.update(zip(map(Message.key, batch), map(Message.value, batch), strict=True))
    yield latest.values()


def in_redis(url, view):
    with redis.Redis.from_url(url) as client:
        keys = client.keys(f"postline:{view}:*")
        yield from (client.mget(keys[n : n + 10_000]) for n in range(0, len(keys), 10_000))


def wrong_rows(expected, batches):
    """How many JSON rows are missing, extra or doubled. A wrong row is one missing and one extra."""
    with tempfile.NamedTemporaryFile(dir=expected.parent) as file, duckdb.connect() as db:
        for values in batches:
            file.write(b"\n".join(filter(None, values)) + b"\n")
        file.flush()
        wanted = db.read_parquet(str(expected))
        wanted.create_view("wanted")
        columns = dict(zip(wanted.columns, wanted.types, strict=True))
        as_text = ", ".join(f"{name}: 'TEXT'" for name in columns)
        casts = ", ".join(f"TRY_CAST({name} AS {kind}) AS {name}" for name, kind in columns.items())
        source = f"read_json(?, format = 'newline_delimited', ignore_errors = true, columns = {{{as_text}}})"
        got = f"(SELECT {casts} FROM {source})"
        # A sum of hashes takes one pass and no memory. Only a failure is worth comparing row by row.
        fingerprint = f"SELECT COUNT(*), SUM(hash({', '.join(columns)})) FROM "
        if db.execute(fingerprint + got, [file.name]).fetchall() == db.execute(fingerprint + "wanted").fetchall():
            return 0
        db.execute(f"CREATE TABLE got AS FROM {got}", [file.name])
        return len(db.sql("(FROM got EXCEPT ALL FROM wanted) UNION ALL (FROM wanted EXCEPT ALL FROM got)"))


def audit(dataset, read):
    """The number of wrong rows in each view that has any. `read` gives a view's values as `published` does."""
    counts = {view: wrong_rows(dataset.expected(view), read(view)) for view in dataset.workload.outputs}
    return {view: count for view, count in counts.items() if count}
