"""A small program for each operator, with the records that fill it and the records that are timed.

Records are DuckDB select lists over `i`, which counts them, `k`, a key, and `amount`. While filling, `k` is `i` and
takes each key once. After that it is any key at random. In a program, {keys} is their number.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    title: str
    sql: str
    fill: dict[str, str]
    timed: dict[str, str]
    python: str = ""


MOVES = "CREATE STREAM moves (k BIGINT NOT NULL, amount DECIMAL(18, 2) NOT NULL);"
ITEMS = "CREATE WINDOW items (k BIGINT PRIMARY KEY, g BIGINT NOT NULL, amount DECIMAL(18, 2) NOT NULL);"
SALES = "CREATE STREAM sales (ts TIMESTAMP NOT NULL, amount DECIMAL(18, 2) NOT NULL) WITH (event_time = ts);"
PRICES = "CREATE WINDOW prices (g BIGINT PRIMARY KEY, price DECIMAL(18, 2) NOT NULL);"

A_MOVE, AN_ITEM = {"moves": "k, amount"}, {"items": "k, k // 10, amount"}  # Ten items make a group.
A_SALE = {"sales": "make_timestamp(i * 1000000), amount"}
AN_ENTRY = {"entries": "[{'k': k, 'amount': amount}, {'k': (k * 7 + 1) % {keys}, 'amount': -amount}]"}
# Trees of ten: a root, three nodes below it, and six that move between those three.
A_NODE = {"org": "k, CASE WHEN k % 10 > 3 THEN k - k % 10 + 1 + i % 3 WHEN k % 10 > 0 THEN k - k % 10 END"}


def over_moves(title, sql):
    return Case(title, MOVES + sql, A_MOVE, A_MOVE)


def over_items(title, sql):
    return Case(title, ITEMS + sql, AN_ITEM, AN_ITEM)


BASE = over_moves("Keyed SUM", "CREATE VIEW v AS SELECT k, SUM(amount) AS amount FROM moves GROUP BY k;")

CASES = (
    BASE,
    Case(
        "Lookup by key",
        MOVES + ITEMS + "CREATE VIEW v AS SELECT m.amount, i.g FROM moves m JOIN items i ON i.k = m.k;",
        AN_ITEM,
        A_MOVE,
    ),
    Case(
        "Lookup by another column",
        MOVES + ITEMS + "CREATE VIEW v AS SELECT m.amount, i.k FROM moves m JOIN items i ON i.g = m.k;",
        {"items": "-k, k, amount"},
        A_MOVE,
    ),
    Case(
        "ASOF lookup, ten versions",
        """CREATE STREAM uses (g BIGINT NOT NULL, day BIGINT NOT NULL);
        CREATE WINDOW rates (g BIGINT, since BIGINT, rate DECIMAL(18, 2), PRIMARY KEY (g, since))
        WITH (back_dated = 'keep');
        CREATE VIEW v AS SELECT u.g, r.rate FROM uses u ASOF JOIN rates r ON r.g = u.g AND u.day >= r.since;""",
        {"rates": "k // 10, k % 10 * 30, amount"},
        {"uses": "k // 10, i % 300"},
    ),
    Case(
        "Window join, one to one",
        ITEMS + PRICES + "CREATE VIEW v AS SELECT i.k, i.amount, p.price FROM items i JOIN prices p ON p.g = i.k;",
        AN_ITEM | {"prices": "k, amount"},
        {"prices": "k, amount"},
    ),
    Case(
        "Window LEFT JOIN, ten to one",
        ITEMS + PRICES + "CREATE VIEW v AS SELECT i.k, i.amount, p.price FROM items i LEFT JOIN prices p ON p.g = i.g;",
        AN_ITEM,
        {"prices": "k // 10, amount"},
    ),
    over_items(
        "MIN and MAX, groups of ten",
        "CREATE VIEW v AS SELECT g, MIN(amount) AS lo, MAX(amount) AS hi FROM items GROUP BY g;",
    ),
    Case(
        "MIN and MAX, one group",
        ITEMS + "CREATE VIEW v AS SELECT MIN(amount) AS lo, MAX(amount) AS hi FROM items;",
        {"items": "k, 0, (k * 100)::DECIMAL(18, 2)"},  # In order, which is much the quickest way to fill it.
        {"items": "k, 0, (hash(-i) % ({keys} * 100))::DECIMAL(18, 2)"},
    ),
    over_items("COUNT DISTINCT", "CREATE VIEW v AS SELECT g, COUNT(DISTINCT amount) AS n FROM items GROUP BY g;"),
    over_moves(
        "ROLLUP of two columns",
        "CREATE VIEW v AS SELECT k % 100 AS g, k, SUM(amount) AS amount FROM moves GROUP BY ROLLUP (g, k);",
    ),
    over_moves(
        "Running SUM and LAG",
        """CREATE VIEW v AS SELECT SUM(amount) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) AS balance,
        LAG(amount) OVER (PARTITION BY k) AS previous FROM moves;""",
    ),
    over_items(
        "Top three of ten",
        "CREATE VIEW v AS SELECT * FROM items QUALIFY ROW_NUMBER() OVER (PARTITION BY g ORDER BY amount DESC) <= 3;",
    ),
    Case(
        "allocate over ten",
        f"""{MOVES}{ITEMS}
        CREATE VIEW v AS SELECT i.k, allocate(m.amount, i.amount) AS share FROM moves m JOIN items i ON i.g = m.k;""",
        AN_ITEM,
        {"moves": "k // 10, amount"},
    ),
    Case(
        "ancestors, moving a node",
        "CREATE WINDOW org (k BIGINT PRIMARY KEY, up BIGINT); CREATE VIEW v AS SELECT * FROM ancestors(org, k, up);",
        A_NODE,
        A_NODE,
    ),
    over_items("changes", "CREATE VIEW v AS SELECT k, amount FROM changes(items);"),
    over_moves(
        "INSERT INTO a window",
        "CREATE OUTPUT WINDOW v (k BIGINT PRIMARY KEY, amount DECIMAL(18, 2)); INSERT INTO v SELECT * FROM moves;",
    ),
    Case(
        "UNNEST of two legs, summed",
        """CREATE STREAM entries (legs STRUCT(k BIGINT, amount DECIMAL(18, 2))[]);
        CREATE VIEW v AS SELECT l.k, SUM(l.amount) AS amount FROM entries e, UNNEST(e.legs) AS t(l) GROUP BY l.k;""",
        AN_ENTRY,
        AN_ENTRY,
    ),
    Case(
        "Retention",
        SALES + "CREATE VIEW v WITH (retention = INTERVAL '{keys} seconds') AS SELECT ts, amount FROM sales;",
        A_SALE,
        A_SALE,
    ),
    Case(
        "Final buckets",  # Each event opens one bucket, closes another and expires a third.
        f"""{SALES}
        CREATE VIEW v WITH (emit = 'final', lateness = INTERVAL '500 seconds', retention = INTERVAL '{{keys}} seconds')
        AS SELECT date_trunc('second', ts) AS bucket, SUM(amount) AS amount FROM sales GROUP BY 1;""",
        A_SALE,
        A_SALE,
    ),
)

DAY_END = Case(
    "day_end",
    f"""{MOVES}
    CREATE STREAM day_end (day DATE PRIMARY KEY, rate DECIMAL(6, 4) NOT NULL);
    CREATE OUTPUT STREAM journal (k BIGINT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
    CREATE CHECK double_entry ON journal (SUM(amount) = 0);
    CREATE VIEW balances AS SELECT k, SUM(amount) AS balance FROM journal GROUP BY k;
    CREATE LOCAL VIEW accrued AS
    SELECT b.k, ROUND(b.balance * d.rate, 2) AS amount FROM day_end d CROSS JOIN balances b WHERE b.k >= 0;
    INSERT INTO journal SELECT k, amount FROM moves UNION ALL SELECT -1, -amount FROM moves;
    INSERT INTO journal SELECT k, amount FROM accrued UNION ALL SELECT -2, -amount FROM accrued;""",
    A_MOVE,
    {"day_end": "DATE '2026-03-31', 0.0003"},
)


def hundred_views():
    """Ten families of ten, with other constants in each, so that no two views are the same."""
    family = """
    CREATE VIEW large{n} AS SELECT k, ROUND(amount * 1.{n}5, 2) AS amount FROM moves WHERE amount > {n};
    CREATE VIEW priced{n} AS SELECT m.k, i.g, m.amount + i.amount AS amount FROM large{n} m JOIN items i ON i.k = m.k;
    CREATE VIEW balances{n} AS SELECT k, g, SUM(amount) AS amount, COUNT(*) AS n FROM priced{n} GROUP BY k, g;
    CREATE VIEW overdrawn{n} AS SELECT k, amount FROM balances{n} WHERE amount < -{n};
    CREATE VIEW groups{n} AS SELECT g, SUM(amount) AS amount FROM balances{n} GROUP BY g;
    CREATE VIEW valued{n} AS SELECT s.g, s.amount * p.price AS worth FROM groups{n} s JOIN prices p ON p.g = s.g;
    CREATE VIEW total{n} AS SELECT SUM(worth) AS worth FROM valued{n};
    CREATE VIEW extremes{n} AS SELECT g, MAX(amount) AS most FROM balances{n} GROUP BY g;
    CREATE VIEW signed{n} AS SELECT g, CASE WHEN amount < {n} THEN 'small' ELSE 'large' END AS size FROM priced{n};
    CREATE VIEW counts{n} AS SELECT size, COUNT(*) AS n FROM signed{n} GROUP BY size;"""
    return MOVES + ITEMS + PRICES + "".join(family.format(n=n) for n in range(10))
