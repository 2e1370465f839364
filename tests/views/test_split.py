"""The split: what it refuses and where, and that what it accepts gives the results of one engine."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.sharding import shards_of
from postline.daemon.configuration import load_program
from postline.daemon.program_files import read_views
from postline.views.events import Op, Time
from postline.views.faults import ProgramError
from postline.views.plan.program import Access
from postline.views.split import SHARD, split
from postline.views.sql import compile_program
from postline.views.sql.versions import Role, Unit, Version, compile_mixed, texts_of
from postline.views.staging import compile_quickly
from tests.views.random_driver import NOW
from tests.views.split_trial import Cluster, try_dataflow, try_program

EXAMPLES = Path(__file__).parents[2] / "examples"
BASE = """\
CREATE STREAM moves (id BIGINT, account TEXT, other TEXT, kind TEXT, amount DECIMAL(9, 2) NOT NULL, ts TIMESTAMP,
    PRIMARY KEY (account, id)) WITH (common_key = account);
CREATE WINDOW accounts (account TEXT PRIMARY KEY, region TEXT) WITH (common_key = account);
CREATE WINDOW regions (region TEXT PRIMARY KEY, rate DECIMAL(4, 2));
CREATE STREAM day_end (day BIGINT PRIMARY KEY, region TEXT, amount DECIMAL(9, 2));
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM moves GROUP BY account;
CREATE VIEW kinds AS SELECT kind, SUM(amount) AS total, COUNT(*) AS n FROM moves GROUP BY kind;
"""
TIMED = "CREATE STREAM t (k TEXT, ts TIMESTAMP NOT NULL, n BIGINT) WITH (common_key = k, event_time = ts);"
HOURLY = "WITH (emit = 'final') AS SELECT date_trunc('hour', ts) AS hour"
LINES = "CREATE OUTPUT STREAM lines (account TEXT, amount DECIMAL(38, 2)) WITH (common_key = account);"
SPREAD = "CREATE VIEW v AS SELECT account, balance FROM day_end CROSS JOIN balances;"
RECENT = "CREATE LOCAL VIEW recent WITH (retention = INTERVAL '90 minutes') AS SELECT * FROM moves;"
LATEST = "CREATE OUTPUT WINDOW latest (account TEXT PRIMARY KEY, n BIGINT) WITH (common_key = account);"

# A caret marks where the fault stands. Then come some words of it.
REFUSED = [
    ("CREATE STREAM s (id BIGINT ^PRIMARY KEY, k TEXT) WITH (common_key = k)", "Declare PRIMARY KEY (k, id)"),
    ("CREATE WINDOW w (id BIGINT ^PRIMARY KEY, k TEXT) WITH (common_key = k)", "Declare PRIMARY KEY (k, id)"),
    ("CREATE STREAM s (k DOUBLE) WITH (^common_key = k)", "cannot choose a shard"),
    ("CREATE VIEW v AS SELECT region FROM moves m JOIN ^accounts a ON a.account = m.other", "take common_key off"),
    ("CREATE VIEW v AS SELECT region FROM moves m JOIN ^accounts a ON a.account = upper(m.account)", "unchanged"),
    ("CREATE VIEW v AS SELECT region FROM moves CROSS JOIN ^accounts", "another common key"),
    ("CREATE VIEW v AS SELECT total FROM moves JOIN ^kinds USING (kind)", "spans keys"),
    ("CREATE VIEW v AS SELECT total FROM day_end CROSS JOIN ^kinds", "spans keys"),
    ("CREATE VIEW v AS SELECT account FROM day_end LEFT JOIN ^accounts USING (region)", "CROSS JOIN and WHERE"),
    ("CREATE VIEW v AS SELECT (SELECT COUNT(*) FROM ^accounts a WHERE a.region > d.region) AS n FROM day_end d", "own"),
    ("CREATE VIEW v AS SELECT ^allocate(amount, balance) AS s FROM day_end CROSS JOIN balances", "several keys"),
    ("CREATE VIEW v AS SELECT ROW_NUMBER() ^OVER (PARTITION BY kind) AS n FROM moves", "PARTITION BY"),
    ("CREATE VIEW v AS SELECT ROW_NUMBER() ^OVER () AS n FROM moves", "PARTITION BY"),
    ("CREATE VIEW v WITH (^retention = INTERVAL '1 day') AS SELECT * FROM moves", "Make it LOCAL"),
    (RECENT + "CREATE VIEW ^v AS SELECT FIRST(id) AS id FROM recent", "place among all the records"),
    (RECENT + "CREATE VIEW ^v AS SELECT MAX(total) AS n FROM recent JOIN kinds USING (kind)", "no shard knows"),
    ("CREATE VIEW v AS SELECT id FROM moves ORDER BY amount ^LIMIT 3", "arrival"),
    ("CREATE VIEW v AS SELECT amount FROM moves ^UNION ALL SELECT amount FROM day_end", "Give day_end a common_key"),
    ("CREATE VIEW v AS SELECT kind FROM ^changes(kinds)", "spans keys"),
    ("CREATE VIEW v AS SELECT kind, ^LAST(amount) AS a FROM moves GROUP BY kind", "by arrival"),
    ("CREATE VIEW v AS SELECT ^ARG_MAX(id, amount) AS a FROM moves", "settles a tie"),
    ("CREATE VIEW v AS SELECT ^SUM(CAST(amount AS DOUBLE)) AS a FROM moves", "DECIMAL"),
    ("CREATE VIEW v AS SELECT kind, n ^/ total AS a FROM kinds", "NULLIF"),
    ("CREATE VIEW v AS SELECT SUM(id) ^/ COUNT(other) AS a FROM moves", "NULLIF"),
    ("CREATE VIEW v AS SELECT n ^/ total AS a FROM kinds WHERE total >= 0", "NULLIF"),
    ("CREATE VIEW v AS SELECT ^CAST(kind AS BIGINT) AS a FROM kinds", "TRY"),
    ("CREATE VIEW v AS SELECT node FROM ^ancestors(accounts, account, region)", "whole hierarchy"),
    ("CREATE VIEW v WITH (^retention_rows = 5) AS SELECT * FROM balances", "retention by time"),
    ("CREATE VIEW v WITH (^retention = INTERVAL '1 day') AS SELECT * FROM kinds", "spans keys"),
    (TIMED + "CREATE VIEW v WITH (^retention = INTERVAL '1 day') AS SELECT k, SUM(n) AS n FROM t GROUP BY k", "clock"),
    (TIMED + f"CREATE VIEW v {HOURLY.replace('emit', '^emit')}, SUM(n) AS n FROM t GROUP BY hour", "spans keys"),
    (
        TIMED + f"CREATE VIEW v {HOURLY.replace('emit', '^emit')}, k FROM t GROUP BY ALL;"
        "CREATE VIEW closed AS SELECT k FROM changes(v)",
        "closed depends on when",
    ),
    (
        TIMED + "CREATE WINDOW w (n BIGINT PRIMARY KEY, ts TIMESTAMP) WITH (event_time = ts, ^expires_at = ts);"
        "CREATE VIEW v AS SELECT k FROM t JOIN w USING (n)",
        "Keyed events move the clock of w",
    ),
    (
        "CREATE STREAM s (k TEXT PRIMARY KEY, ts TIMESTAMP NOT NULL) "
        "WITH (common_key = k, event_time = ts, ^retention = INTERVAL '1 day')",
        "forgets ids",
    ),
    ("CREATE CHECK ^c ON kinds (total >= 0)", "no shard can judge"),
    (SPREAD + "CREATE CHECK ^c ON v (balance >= 0)", "One event of day_end"),
    (SPREAD + "CREATE CHECK ^c ON v (SUM(balance) <= 100)", "One event of day_end"),
    (SPREAD + "CREATE CHECK ^c ON v (SUM(balance) = 1)", "One event of day_end"),
    (
        "CREATE VIEW v AS SELECT account, rate FROM accounts JOIN regions USING (region);"
        "CREATE CHECK ^c ON v (rate < 5)",
        "One event of regions",
    ),
    (
        LINES
        + "INSERT INTO lines SELECT account, amount FROM moves; INSERT INTO lines SELECT 'x', amount FROM ^day_end",
        "repeat",
    ),
    (LATEST + "INSERT INTO latest SELECT other, id FROM ^moves", "same row of latest"),
    ("CREATE STREAM ^s (k TEXT); INSERT INTO s SELECT account FROM moves", "every shard would get each"),
    ("INSERT INTO regions SELECT kind, 1 FROM ^moves", "same row of regions"),
    (
        "CREATE LOCAL STREAM s (a TEXT, b TEXT) WITH (max_depth = 2); INSERT INTO s SELECT account, other FROM moves;"
        "INSERT INTO s SELECT b, a FROM s WHERE a < b;"
        "CREATE VIEW v AS SELECT region FROM s JOIN ^accounts ON accounts.account = s.a",
        "another common key",
    ),
]
PYTHON = "from postline.views.rules import Reject, rule\n"
REFUSED_RULES = [
    ("", '@rule(on=^"changes(kinds)")\ndef f(k):\n    if k.n > 1:\n        raise Reject("no")', "spans keys"),
    ("", '@rule(on="moves")\ndef f(m, ^kinds):\n    if kinds.get(m.kind):\n        raise Reject("no")', "spans keys"),
    (
        "",
        '@rule(on="moves")\ndef f(m, ^balances):\n    if balances.get(m.other):\n        raise Reject("no")',
        "another",
    ),
    (
        "CREATE OUTPUT WINDOW w (k TEXT PRIMARY KEY)",
        '@rule(on="moves")\ndef f(m, ^w):\n    w.upsert(k=m.kind)',
        "another common key",
    ),
    (
        "",
        '@rule(on="day_end")\ndef f(d, ^balances):\n    if balances.first():\n        raise Reject("no")',
        "every shard",
    ),
    (
        SPREAD,
        '@rule(on=^"v")\ndef f(r):\n    if r.balance < 0:\n        raise Reject("no")',
        "reject an event of day_end",
    ),
    ("", '@rule(on=^"day_end", compiled=False)\ndef f(d):\n    print(d)', "Every shard would call"),
]

ACCEPTED = {
    "keyed": """
        CREATE VIEW journal AS
        SELECT m.id, a.account, 'own' AS side, ROUND(amount * rate, 2) AS amount
        FROM moves m JOIN accounts a ON a.account = m.account JOIN regions r ON r.region = a.region
        UNION ALL SELECT id, account, 'cash', -ROUND(amount * rate, 2)
        FROM moves JOIN accounts USING (account) JOIN regions USING (region);
        CREATE CHECK double_entry ON journal (SUM(amount) = 0);
        CREATE CHECK covered ON balances (balance > -30);
        CREATE VIEW statement AS SELECT account, SUM(amount) OVER (PARTITION BY account ROWS UNBOUNDED PRECEDING) AS n
        FROM moves;
        CREATE VIEW firsts AS SELECT account, FIRST(kind) AS k, SUM(CAST(id AS DOUBLE)) AS d FROM moves GROUP BY 1;
        CREATE VIEW owned AS SELECT a.account, b.balance, r.rate
        FROM accounts a LEFT JOIN balances b USING (account) LEFT JOIN regions r USING (region);
        CREATE VIEW largest AS SELECT account, id FROM moves
        QUALIFY ROW_NUMBER() OVER (PARTITION BY account ORDER BY amount DESC) = 1;
        CREATE VIEW own_best AS SELECT account, kind, total FROM (
            SELECT account, kind, SUM(amount) AS total FROM moves GROUP BY ALL
        ) QUALIFY ROW_NUMBER() OVER (PARTITION BY account ORDER BY total DESC) <= 2;
        CREATE VIEW unknown AS SELECT id FROM moves m
        WHERE NOT EXISTS (SELECT 1 FROM accounts a WHERE a.account = m.account AND a.region = 'north');
        CREATE VIEW lately AS SELECT id, (SELECT MAX(amount) FROM moves o WHERE o.account = m.account) AS most
        FROM moves m;
        CREATE VIEW moved AS SELECT account, balance FROM changes(balances)""",
    "totals": """
        CREATE VIEW every AS SELECT COUNT(*) AS n, COUNT(other) AS o, SUM(amount) AS s, MIN(amount) AS lo,
            MAX(other) AS hi, AVG(amount) AS mean, BOOL_OR(amount > 5) AS b, LAST(id ORDER BY amount, id) AS l
        FROM moves;
        CREATE VIEW rolled AS SELECT kind, account, ROUND(AVG(amount), 2) AS mean, SUM(id) / COUNT(*) AS id
        FROM moves GROUP BY ROLLUP (kind, account) HAVING COUNT(*) > 1;
        CREATE VIEW seen AS SELECT kind, COUNT(DISTINCT other) AS o, SUM(DISTINCT amount) AS a, COUNT(*) AS n
        FROM moves GROUP BY kind;
        CREATE VIEW wealth AS SELECT region, MAX(balance) AS most, ARG_MIN(account, balance) AS poorest,
            MIN(balance) FILTER (WHERE balance > 0) AS least FROM accounts JOIN balances USING (account) GROUP BY 1;
        CREATE VIEW ratios AS SELECT kind, n / NULLIF(total, 0) AS a, CASE WHEN total > 0 THEN 1 / total END AS b,
            total / n AS c, TRY(CAST(kind AS BIGINT)) AS d FROM kinds""",
    "handed over": """
        CREATE VIEW richest AS SELECT account, balance FROM balances ORDER BY balance DESC LIMIT 2;
        CREATE VIEW shares AS SELECT account, balance / NULLIF((SELECT SUM(total) FROM kinds), 0) AS share
        FROM balances;
        CREATE VIEW pairs AS SELECT a.account, b.account AS other FROM accounts a JOIN accounts b USING (region);
        CREATE VIEW empty AS SELECT r.region, a.account FROM regions r LEFT JOIN accounts a USING (region);
        CREATE VIEW names AS SELECT account AS name FROM accounts UNION SELECT region FROM regions""",
    "shared events": LINES
    + """
        INSERT INTO lines SELECT account, amount FROM moves UNION ALL SELECT account, -amount FROM moves;
        CREATE LOCAL VIEW interest AS SELECT b.account, ROUND(b.balance * r.rate, 2) AS amount
        FROM day_end JOIN regions r USING (region) CROSS JOIN balances b;
        INSERT INTO lines SELECT account, amount FROM interest UNION ALL SELECT account, -amount FROM interest;
        CREATE CHECK double_entry ON lines (SUM(amount) = 0);
        CREATE CHECK is_a_day ON day_end (day > 0);
        CREATE VIEW days AS SELECT COUNT(*) AS n FROM day_end;
        CREATE VIEW ended AS SELECT day FROM day_end;
        CREATE VIEW credits AS SELECT SUM(amount) AS total FROM lines WHERE amount > 0""",
    "rules and arrival": RECENT
    + """
        CREATE VIEW velocity AS SELECT account, SUM(amount) AS total, FIRST(id) AS id FROM recent GROUP BY account;
        CREATE VIEW busy AS SELECT kind, COUNT(*) AS n, MAX(amount) AS most FROM recent GROUP BY ROLLUP (kind);
        CREATE OUTPUT WINDOW holds (account TEXT, id BIGINT, amount DECIMAL(9, 2), PRIMARY KEY (account, id))
        WITH (retention = INTERVAL '90 minutes');
        INSERT INTO holds SELECT account, id, amount FROM moves WHERE kind = 'a';
        CREATE VIEW released AS SELECT account, id FROM changes(holds) WHERE _op = 'expire';
        CREATE VIEW held AS SELECT SUM(amount) AS total FROM holds;
        CREATE OUTPUT STREAM halves (account TEXT, id BIGINT) WITH (max_depth = 4);
        INSERT INTO halves SELECT account, id FROM moves;
        INSERT INTO halves SELECT account, id - 9 FROM halves JOIN balances USING (account) WHERE id > 9""",
}


@pytest.fixture(autouse=True)
def quickly():
    with compile_quickly():
        yield


def the_fault(sources):
    marked = next(name for name, text in sources.items() if "^" in text)
    lines = sources[marked][: sources[marked].index("^")].split("\n")
    program = compile_program({name: text.replace("^", "") for name, text in sources.items()})
    with pytest.raises(ProgramError) as refusal:
        split(program)
    fault = refusal.value.faults[-1]
    assert (fault.file, fault.line, fault.column) == (marked, len(lines), len(lines[-1]) + 1), fault
    return fault.message


@pytest.mark.parametrize(("sql", "words"), REFUSED, ids=range(len(REFUSED)))
def test_what_would_cross_keys_is_refused_where_it_stands(sql, words):
    assert words in the_fault({"bank/views.sql": BASE + sql})


@pytest.mark.parametrize(("sql", "python", "words"), REFUSED_RULES, ids=range(len(REFUSED_RULES)))
def test_a_python_rule_that_would_cross_keys_is_refused(sql, python, words):
    assert words in the_fault({"bank/views.sql": BASE + sql, "bank/rules.py": PYTHON + python})


def test_a_program_without_a_common_key_is_refused():
    assert "WITH (common_key = column)" in the_fault({"views.sql": "CREATE STREAM ^s (k TEXT)"})


def test_a_post_under_another_key_is_not_taken_for_its_records():
    sql = BASE + LINES + "CREATE VIEW v AS SELECT region FROM lines JOIN ^accounts USING (account)"
    rule = PYTHON + '@rule(on="moves")\ndef f(m, lines):\n    lines.post({}amount=m.amount)'
    assert split(compile_program({"views.sql": sql.replace("^", ""), "rules.py": rule.format("")})).key_of("lines")
    assert "another common key" in the_fault({"views.sql": sql, "rules.py": rule.format("account=m.other, ")})


def random_event(random):
    name = random.choice(["moves"] * 6 + ["accounts", "accounts", "regions", "day_end"])
    values = {
        "id": random.randrange(50),
        "day": random.randrange(9),
        "account": random.choice("ABCDEFG"),
        "other": random.choice(["A", "B", "C", None]),
        "kind": random.choice(["a", "b", "7", None]),
        "region": random.choice(["north", "south", "east"]),
        "amount": Decimal(random.randint(-9, 9)),
        "rate": Decimal(random.randint(1, 200)) / 100,
    }
    return name, Op.DELETE if name in ("accounts", "regions") and random.random() < 0.3 else Op.UPSERT, values


@pytest.mark.parametrize("name", ACCEPTED)
def test_shards_give_what_one_engine_gives(name):
    random = Random(name)
    cluster, verdicts = Cluster(random, compile_program({"views.sql": BASE + ACCEPTED[name]}), 3), []
    cluster.compare()
    for hour in range(5):
        verdicts += cluster.post([random_event(random) for _ in range(40)], Time(NOW.now + hour * 3_600_000_000))
        cluster.compare()
    assert {"POSTED", "ID_REUSED"} <= set(verdicts)
    assert all(cluster.whole.rows(each.name) for each in cluster.program.elements if each.access is Access.OUTPUT)


def test_python_rules_run_on_each_keys_shard():
    files = read_views(EXAMPLES / "fifo")
    sql = files["views.sql"].partition("-- A split names")[0].replace("id BIGINT PRIMARY KEY,", "id BIGINT,")
    sql = sql.replace("(12, 2) NOT NULL", "(12, 2) NOT NULL, PRIMARY KEY (account, symbol, id)")
    program = compile_program({"views.sql": sql, "rules.py": files["rules.py"].partition('@rule(on="held')[0]})
    random, cluster = Random(1), Cluster(Random(1), program, 4)
    trade = {"account": "ABC", "symbol": "XY", "quantity": range(-9, 12), "price": [Decimal(3), Decimal("4.5")]}
    cluster.post(
        [("trades", Op.UPSERT, {"id": n} | {c: random.choice(v) for c, v in trade.items()}) for n in range(200)]
    )
    cluster.compare()
    assert cluster.split.key_of("realised") == ("account", "symbol")
    assert "profits" not in cluster.split.sharded and cluster.whole.rows("profits")


def test_a_total_that_outgrows_its_type_is_null_and_counted():
    sql = BASE + "CREATE VIEW v AS SELECT kind, CAST(total AS DECIMAL(3, 2)) AS small, n FROM kinds"
    cluster = Cluster(Random(1), compile_program({"views.sql": sql}), 1)
    cluster.shards[0].post([("moves", Op.UPSERT, {"id": 1, "account": "A", "kind": "a", "amount": Decimal(10)})])
    cluster.merge()
    assert (cluster.format.rows("v"), cluster.format.engine.values_nulled) == ({("a", None, 1): 1}, 1)


@pytest.mark.parametrize("seed", range(16))
def test_random_dataflows_split_as_one_engine_runs_them(seed):
    try_dataflow(seed)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_split_as_one_engine_runs_them(seed):
    try_program(seed)


def test_the_bank_splits_by_account():
    program = load_program(EXAMPLES / "bank")
    found = split(program)
    assert (found.keys, found.shared) == ({"payments": ("account",), "accounts": ("account",)}, ("rates",))
    assert found.sharded == {"payments", "accounts", "journal", "balances"}
    assert (found.key_of("BALANCES"), found.key_of("journal"), found.key_of("ledger")) == (("account",), None, None)
    for name in ("ledger", "daily"):
        assert (found.format[name].columns, found.format[name].key) == (program[name].columns, program[name].key)
    for name, into in found.partials.items():
        assert found.format[into].columns[1:] == found.extract[name].columns
        assert found.format[into].key_columns[0].name == SHARD


def test_each_phase_is_compiled_again_from_its_texts():
    program = load_program(EXAMPLES / "bank")
    found = split(program)
    assert len({each.fingerprint for each in (program, found.extract, found.format)}) == 3
    for phase in (found.extract, found.format):
        assert Version(texts_of(phase)).compile(EXAMPLES / "bank") == phase
        edited = texts_of(phase) | {"a.sql": "CREATE VIEW n AS SELECT COUNT(*) AS n FROM journal"}
        mixed = compile_mixed(Version(texts_of(phase)), {Unit(Role.ELEMENT, "n"): Version(edited)})
        partials = {each.name.partition("_partial")[0] for each in mixed.elements if "_partial" in each.name}
        assert partials == {"_ledger", "_daily", "_n"}


def partition(key, count):
    return (murmur2(key.encode()) & 0x7FFFFFFF) % count


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.text(max_size=9) | st.sampled_from(["a:b", "5%"]), st.integers(-(2**63), 2**63 - 1))),
    st.integers(1, 99),
)
def test_a_keys_shard_is_the_partition_that_a_producer_chooses(rows, count):
    records = pa.table([[text for text, _ in rows], [n for _, n in rows]], pa.schema({"t": "string", "n": "int64"}))
    records, rows = pa.concat_tables([records.slice(1), records]), rows[1:] + rows
    spellings = {
        ("t",): [text for text, _ in rows],
        ("n",): [str(n) for _, n in rows],
        ("t", "n"): [f"{text.replace('%', '%25').replace(':', '%3A')}:{n}" for text, n in rows],
    }
    for columns, keys in spellings.items():
        assert shards_of(records, columns, count).to_pylist() == [partition(key, count) for key in keys]


@pytest.mark.parametrize(
    ("value", "kind", "key"),
    [
        (None, pa.string(), "%00"),
        (None, pa.int64(), "%00"),
        (True, pa.bool_(), "true"),
        (Decimal("1.50"), pa.decimal64(9, 2), "1.50"),
        (date(2026, 1, 31), pa.date32(), "2026-01-31"),
        (datetime(2026, 1, 31, tzinfo=UTC) + timedelta(hours=9), pa.timestamp("us", "UTC"), "2026-01-31T09:00:00Z"),
    ],
)
def test_a_key_of_any_type_is_spelled_as_its_text(value, kind, key):
    assert shards_of(pa.record_batch([pa.array([value], kind)], ["k"]), ["k"], 10**6)[0].as_py() == partition(
        key, 10**6
    )
