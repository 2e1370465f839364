"""What `postline explain` says of a program, and that the engine bears it out."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
from llvmlite import binding

from postline.daemon.cli import main
from postline.daemon.testing import Driver
from postline.views.explain.elements import describe
from postline.views.explain.growth import growth
from postline.views.explain.refusals import refusals
from postline.views.sql import compile_program

SQL = """
CREATE STREAM sales (id TEXT PRIMARY KEY, shop TEXT, day DATE NOT NULL, amount BIGINT NOT NULL, units BIGINT);
CREATE STREAM closes (n BIGINT);
CREATE WINDOW shops (shop TEXT PRIMARY KEY, region TEXT NOT NULL, parent TEXT);
CREATE WINDOW rates (region TEXT, day DATE, rate BIGINT, PRIMARY KEY (region, day)) WITH (back_dated = 'keep');
CREATE WINDOW managers (name TEXT PRIMARY KEY, region TEXT);
CREATE VIEW priced AS SELECT s.shop, s.amount * r.rate / s.units AS price
FROM sales s JOIN shops h ON h.shop = s.shop ASOF JOIN rates r ON r.region = h.region AND s.day >= r.day;
CREATE VIEW reports AS SELECT m.name FROM closes CROSS JOIN shops h JOIN managers m ON m.region = h.region;
CREATE VIEW tree AS SELECT * FROM ancestors(shops, shop, parent);
CREATE LOCAL VIEW northern AS SELECT shop FROM shops WHERE region = 'north';
CREATE CHECK positive ON sales (amount > 0);
"""
EXAMPLES = sorted(path.parent for path in (Path(__file__).parents[2] / "examples").glob("*/*.sql"))


def compiled(sql):
    return compile_program({"views.sql": sql})


def test_the_refusals_are_just_those_that_events_meet():
    driver, met = Driver(SQL), set()
    sale = {"shop": "a", "day": "2026-01-01", "amount": 1, "units": 1}
    rate = {"region": "north", "day": "2026-01-01", "rate": 1}
    windows = {"shops": {"shop": "a", "region": "north"}, "rates": rate, "managers": {"name": "m", "region": "south"}}
    records = [
        *((name, row | {"_op": op}) for name, row in windows.items() for op in ("update", "insert", "insert")),
        ("shops", windows["shops"] | {"parent": "a"}),
        ("sales", sale | {"id": "1", "shop": "b"}),
        ("sales", sale | {"id": "1"}),
        ("sales", sale | {"id": "2", "shop": None}),
        ("sales", sale | {"id": "3", "units": 0}),
        ("sales", sale | {"id": "4", "amount": 0}),
        ("closes", {}),
    ]
    for name, record in records:
        [verdict] = driver.post(name, record)
        met |= {(name, verdict.code or verdict.outcome)} - {(name, "posted")}
    found = refusals(driver.program)
    assert {(name, each.verdict) for each in found for name in each.inputs} == met
    parks = [(each.element, each.when) for each in found if each.verdict == "parked"]
    assert parks == [("priced", "shops has no row for it"), ("priced", "rates has no row for it")]


def test_keys_and_indexes():
    elements = {element.name: element for element in describe(compiled(SQL))}
    assert elements["rates"].indexes == ["hash of key (region, day)", "by (region), in order of (day)"]
    assert elements["managers"].indexes[1:] == ["by (region), in order of key, on a copy of the rows"]
    assert elements["reports"].looks_up == ["shops, visiting every row", "managers by (region), visiting each match"]
    assert elements["priced"].looks_up == ["shops by (shop)", "rates by (region) as of day"]
    northern = elements["northern"]
    assert (northern.kind, northern.key, northern.keeps_rows, northern.indexes) == ("window", ["shop"], False, [])


def test_just_what_is_said_to_grow_does():
    driver = Driver("""
        CREATE STREAM s (id BIGINT PRIMARY KEY, k BIGINT, ts TIMESTAMP NOT NULL)
        WITH (event_time = ts, retention = INTERVAL '1 minute');
        CREATE VIEW by_key AS SELECT k, COUNT(*) AS n FROM s GROUP BY k;
        CREATE VIEW follower AS SELECT k FROM by_key;
        CREATE VIEW by_flag AS SELECT k > 5 AS flag, MAX(k) AS n FROM s GROUP BY 1;
        CREATE VIEW overall AS SELECT SUM(n) AS n FROM by_key;
        CREATE VIEW distinct_keys AS SELECT COUNT(DISTINCT k) AS n FROM s;
        CREATE VIEW lately WITH (retention_rows = 3) AS SELECT k, COUNT(*) AS n FROM s GROUP BY k;
        CREATE VIEW sliding WITH (retention = INTERVAL '1 minute') AS SELECT k FROM s;
        CREATE VIEW of_sliding AS SELECT k, COUNT(*) AS n FROM sliding GROUP BY k;
        CREATE VIEW running AS SELECT SUM(id) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) AS n FROM s;
        CREATE OUTPUT WINDOW timers (k BIGINT PRIMARY KEY, due TIMESTAMP) WITH (expires_at = due);
        INSERT INTO timers (k) SELECT k FROM s;
    """)

    def sizes_after(numbers):
        driver.advance(timedelta(hours=1))
        driver.post("s", *({"id": n, "k": n, "ts": f"{2000 + n}-01-01T00:00:00Z"} for n in numbers))
        return {name: table.num_rows for name, table in driver.engine.snapshot().items()}

    before, after = sizes_after(range(10)), sizes_after(range(10, 20))
    grown = {driver.program[name.rpartition(".")[0]].title for name in after if after[name] > before[name]}
    found = growth(driver.program)
    assert {name for each in found for name in (each.element, *each.followers)} == grown
    assert grown == {"by_key", "follower", "distinct_keys", "running", "timers"}


@pytest.mark.parametrize("folder", dict.fromkeys(EXAMPLES), ids=lambda folder: folder.name)
def test_every_example_is_explained(folder, capsys):
    assert main(["explain", str(folder), "--plan"]) == 0
    headings = re.findall(r"^\w.*", capsys.readouterr().out, re.MULTILINE)
    assert headings == ["Dataflow", "Grows without bound", "Can park", "Can be rejected", "Split", "Plan"]


def test_json_with_the_plan_and_the_ir(tmp_path, capsys):
    (tmp_path / "views.sql").write_text(
        "CREATE STREAM s (a DECIMAL(5,2)); CREATE VIEW v AS SELECT a FROM s WHERE a > 0.50;"
    )
    assert main(["explain", str(tmp_path), "--json", "--plan", "--ir"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert [(each["name"], each["reads"]) for each in said["elements"]] == [("s", []), ("v", ["s"])]
    assert (said["growth"], said["refusals"]) == ([], [])
    assert said["plan"][-3:] == ["  from s", "    keep if greater(a, 0.50)", "    #0 = a"]
    code = binding.parse_assembly("\n".join(said["ir"]))
    code.verify()
    assert any(function.name.startswith("Node.run") for function in code.functions)
