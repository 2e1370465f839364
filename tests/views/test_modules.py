"""Modules: what an instance computes, what it can see, and where its faults are reported."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.configuration import load_program
from postline.daemon.storage.folder import open_folder
from postline.daemon.testing import Driver
from postline.views.faults import ProgramError
from postline.views.plan.expressions import Literal
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, TEXT, TIMESTAMP, decimal
from postline.views.sql import compile_program

INPUTS = """\
CREATE STREAM payments (id TEXT PRIMARY KEY, account TEXT, amount DECIMAL(9,2), fee TEXT, note TEXT);
CREATE WINDOW accounts (owner TEXT, account TEXT PRIMARY KEY, tier BIGINT) WITH (missing = 'reject');
"""
FEES = """\
DECLARE PARAMETER rate DECIMAL(6,4) DEFAULT 0.01;
CREATE STREAM charges (amount DECIMAL(9,2), account TEXT);
CREATE VIEW lines AS SELECT *, ROUND(charges.amount * :rate, 2) AS fee FROM charges;
CREATE VIEW totals AS SELECT account, SUM(fee) AS fee FROM lines GROUP BY account;
"""
LOAD = "LOAD MODULE fees AS f IN (charges = payments)"


def compiled(sql, **modules):
    return compile_program({"views.sql": INPUTS + sql}, {f"modules/{name}.sql": text for name, text in modules.items()})


def faults(sql, **modules):
    with pytest.raises(ProgramError) as caught:
        compiled(sql, **modules)
    return caught.value.faults


def values(driver, name):
    return [tuple(map(str, row.values())) for row in driver.rows(name)]


def test_instances_have_their_own_names_parameters_and_state():
    program = compiled(
        """
        CREATE VIEW both_fees AS SELECT SUM(fee) AS fee FROM card_lines;
        LOAD MODULE fees AS card IN (charges = payments) PARAMETERS (rate = 0.015);
        LOAD MODULE fees AS big IN (charges = large);
        CREATE LOCAL VIEW large AS SELECT amount, account FROM payments WHERE amount > 100;
        """,
        fees=FEES,
    )
    driver = Driver(program)
    driver.post("payments", {"id": "1", "account": "a", "amount": 100}, {"id": "2", "account": "a", "amount": 200})
    assert values(driver, "card_lines") == [("100.00", "a", "1.50"), ("200.00", "a", "3.00")]
    assert (values(driver, "big_totals"), values(driver, "both_fees")) == ([("a", "2.00")], [("4.50",)])
    assert [element.name for element in program.inputs] == ["payments", "accounts"]
    assert program["big_lines"].sources == ("large",)  # It has just the declared columns, so it needs no copy.


def test_a_nested_module_looks_up_checks_and_posts_through_its_bindings():
    driver = Driver(
        compiled(
            """
            CREATE OUTPUT STREAM journal (memo TEXT, account TEXT, amount DECIMAL(9,2));
            LOAD MODULE product AS gold IN (sales = payments, holders = accounts, ledger = journal)
            PARAMETERS (rate = 0.5);
            """,
            fees=FEES,
            product="""
                DECLARE PARAMETER rate DECIMAL(2,1);
                CREATE STREAM sales (account TEXT, amount DECIMAL(9,2), note TEXT);
                CREATE WINDOW holders (account TEXT PRIMARY KEY, tier BIGINT);
                CREATE STREAM ledger (amount DECIMAL(9,2), account TEXT);
                LOAD MODULE fees AS fees IN (charges = sales) PARAMETERS (rate = :rate);
                INSERT INTO ledger SELECT fee * tier, account FROM fees_lines JOIN holders USING (account);
                CREATE CHECK small ON sales (amount < 100);
            """,
        )
    )
    driver.post("accounts", {"account": "a", "tier": 3})
    sales = [("a", 10), ("a", 100), ("b", 1)]
    verdicts = driver.post("payments", *({"id": f"{a}{n}", "account": a, "amount": n} for a, n in sales))
    assert list(map(str, verdicts)) == ["posted", "rejected check_failed", "rejected key_missing"]
    assert verdicts[1].reason.startswith("check gold_small on ")
    assert "no row in accounts" in verdicts[2].reason
    assert driver.rows("journal") == [{"memo": None, "account": "a", "amount": Decimal("15.00")}]
    assert values(driver, "gold_fees_totals") == [("a", "5.00")]


def test_parameters_serve_options_and_constants_and_table_functions_see_the_module_s_names():
    driver = Driver(
        compiled(
            """
            CREATE OUTPUT WINDOW flags (account TEXT PRIMARY KEY, amount DECIMAL(9,2), memo TEXT);
            LOAD MODULE watch AS w IN (sales = payments, flagged = flags) PARAMETERS (span = INTERVAL '2 days');
            """,
            watch="""
                DECLARE PARAMETER span INTERVAL DEFAULT INTERVAL '1 day';
                DECLARE PARAMETER n BIGINT DEFAULT 1;
                DECLARE PARAMETER start DATE DEFAULT '2026-01-30';
                CREATE STREAM sales (account TEXT, amount DECIMAL(9,2));
                CREATE WINDOW flagged (amount DECIMAL(9,2), account TEXT PRIMARY KEY);
                CREATE VIEW recent WITH (retention = :span) AS SELECT account, amount FROM sales;
                CREATE VIEW latest WITH (retention_rows = :n) AS
                WITH recent AS (SELECT ROUND(amount, :n) AS amount, CAST(:start + :span AS DATE) AS day FROM sales)
                SELECT * FROM recent;
                CREATE VIEW best AS SELECT * FROM recent QUALIFY row_number() OVER (ORDER BY amount DESC) <= :n;
                CREATE VIEW earlier AS SELECT LAG(amount, :n) OVER () AS amount FROM sales;
                INSERT INTO flagged SELECT amount, account, 'insert' AS _op FROM changes(recent) WHERE _op = 'expire';
            """,
        )
    )
    driver.post("payments", {"id": "1", "account": "a", "amount": 7}, {"id": "2", "account": "b", "amount": "1.25"})
    driver.advance(timedelta(days=1))
    assert (values(driver, "w_best"), values(driver, "w_latest")) == ([("a", "7.00")], [("1.3", "2026-02-01")])
    assert (values(driver, "w_earlier"), values(driver, "flags")) == ([("None",), ("7.00",)], [])
    driver.advance(timedelta(days=1))
    assert values(driver, "flags") == [("a", "7.00", "None"), ("b", "1.25", "None")]


def selected(kind, value):
    module = f"DECLARE PARAMETER p {kind}; CREATE STREAM s (id TEXT); CREATE VIEW v AS SELECT:p AS x FROM s;"
    program = compiled(f"LOAD MODULE m AS m IN (s = payments) PARAMETERS (p = {value});", m=module)
    return program["m_v"].selects[0].columns[0]


@pytest.mark.parametrize(
    ("kind", "value", "literal"),
    [
        ("DECIMAL(6,4)", "-0.015", Literal(-150, decimal(6, 4))),
        ("DECIMAL(6,4)", "+2", Literal(20000, decimal(6, 4))),
        ("BIGINT", "-9223372036854775808", Literal(-(2**63), BIGINT)),
        ("DOUBLE", "1e3", Literal(1000.0, DOUBLE)),
        ("BOOLEAN", "false", Literal(False, BOOLEAN)),
        ("DATE", "DATE '1970-01-03'", Literal(2, DATE)),
        ("TIMESTAMP", "'1970-01-01 00:00:01'", Literal(1_000_000, TIMESTAMP)),
        ("TEXT", "NULL", Literal(None, TEXT)),
    ],
)
def test_a_parameter_is_a_literal_of_its_type(kind, value, literal):
    assert selected(kind, value) == literal


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["'", '"', "\\", ";", "--", "/*", ":p", ")", "\n", "\r", "$$", " AS ", "é"])).map("".join)
)
def test_text_stays_text(text):
    assert selected("TEXT", "'" + text.replace("'", "''") + "'") == Literal(text, TEXT)


@pytest.mark.parametrize(
    ("sql", "place", "words"),
    [
        ("LOAD MODULE fee AS f; CREATE VIEW v AS SELECT * FROM f_lines;", "views.sql:3:13", "Did you mean fees?"),
        ("LOAD MODULE fees IN (charges = payments);", "views.sql:3:18", "Expected AS"),
        ("LOAD MODULE fees AS f;", "views.sql:3:21", "charges of fees is not bound"),
        (f"{LOAD[:-1]}, charge = payments);", "views.sql:3:47", "no input charge. Did you mean charges?"),
        (f"{LOAD[:-1]}, charges = payments);", "views.sql:3:47", "given twice"),
        ("LOAD MODULE fees AS f IN (charges = payment);", "views.sql:3:37", "Did you mean payments?"),
        ("LOAD MODULE fees AS f IN (charges = accounts);", "modules/fees.sql:2:15", "which is a window"),
        ("LOAD MODULE fees AS f IN (charges = f_lines);", "modules/fees.sql:3:77", "cannot depend on itself"),
        (f"{LOAD}; {LOAD};", "views.sql:3:68", "already loaded as f"),
        (f"{LOAD} {LOAD.replace(' f ', ' g ')};", "views.sql:3:45", "Expected ';'"),
        (f"CREATE STREAM f_totals (a TEXT); {LOAD};", "modules/fees.sql:4:13", "f_totals is already defined"),
        (f"{LOAD} PARAMETERS (rat = 1);", "views.sql:3:59", "no parameter rat. Did you mean rate?"),
        (f"{LOAD} PARAMETERS (rate = 0.00001);", "views.sql:3:66", "cannot hold 0.00001 exactly"),
        (f"{LOAD} PARAMETERS (rate = 1e-2);", "views.sql:3:66", "cannot hold 1e-2 exactly"),
        (f"{LOAD} PARAMETERS (rate = 100);", "views.sql:3:66", "too many digits"),
        (f"{LOAD} PARAMETERS (rate = amount);", "views.sql:3:66", "one DECIMAL(6, 4) literal"),
        (f"{LOAD} PARAMETERS (rate = 1 + 1);", "views.sql:3:66", "one DECIMAL(6, 4) literal"),
        (f"{LOAD} PARAMETERS (rate = '1');", "views.sql:3:66", "one DECIMAL(6, 4) literal"),
        ("DECLARE PARAMETER rate BIGINT;", "views.sql:3:1", "Only a module has parameters"),
    ],
)
def test_a_faulty_load_gets_one_fault(sql, place, words):
    [fault] = faults(sql, fees=FEES)
    assert str(fault).startswith(f"{place}: ")
    assert words in fault.message


@pytest.mark.parametrize(
    ("old", "new", "marked", "words"),
    [
        (":rate, 2)", ":rate + :rate + amont, 2)", "amont", "Did you mean amount?"),
        (":rate", ":rat", ":rat", "no parameter rat. Did you mean rate?"),
        (":rate", "rate", "rate", "For the parameter, write :rate."),
        (":rate", "note", "note", "no column note"),
        ("FROM charges", "FROM charges WHERE :rate", ":rate", "DECIMAL"),
        ("FROM lines", "FROM payments", "payments", "declare an input and bind it"),
        ("FROM lines", "FROM f_lines", "f_lines", "Did you mean lines?"),
        ("account TEXT", "account TEXT, memo TEXT", "memo", "payments, which has no column memo"),
        ("account TEXT", "account BIGINT", "account", "where account is TEXT"),
        ("account TEXT", "account TEXT NOT NULL", "account", "can be NULL"),
        ("account TEXT", "account TEXT PRIMARY KEY", "PRIMARY KEY", "whose key is (id)"),
        ("account TEXT)", "account TEXT) WITH (common_key = account)", "common_key", "Give common_key there"),
        ("0.01", "'low'", "'low'", "one DECIMAL(6, 4) literal"),
        ("DEFAULT", "=", "=", "Expected DEFAULT"),
        ("0.01;", "0.01; DECLARE PARAMETER RATE TEXT;", "RATE", "already declared"),
        ("VIEW lines AS", "VIEW lines", "SELECT", "Expected AS"),
        ("BY account;", "BY account; /* ", "/", "never closed"),
        ("BY account;", "BY account; LOAD MODULE fees AS again;", "fees", "cannot load itself: fees loads fees"),
    ],
)
def test_a_fault_in_a_module_points_into_its_file_and_names_the_load(old, new, marked, words):
    [fault] = faults(f"{LOAD};", fees=(text := FEES.replace(old, new)))
    assert (fault.file, fault.text_of_line) == ("modules/fees.sql", text.splitlines()[fault.line - 1])
    assert fault.text_of_line[fault.column - 1 :][: fault.length] == marked
    assert words in fault.message
    assert fault.message.endswith("(Loaded as f at views.sql:3.)")


def test_a_parameter_is_never_a_name_or_a_position():
    module = "DECLARE PARAMETER p {} CREATE STREAM s (id TEXT); CREATE VIEW v AS SELECT id, COUNT(*) AS n FROM {};"
    load = "LOAD MODULE m AS m IN (s = payments);"
    assert faults(load, m=module.format("TEXT DEFAULT 's';", ":p GROUP BY id"))
    assert "GROUP BY" in faults(load, m=module.format("BIGINT DEFAULT 1;", "s GROUP BY :p"))[0].message


def test_loads_are_limited_in_depth_and_in_size():
    def tower(height, loads):
        modules = {f"m{n}": "".join(f"LOAD MODULE m{n + 1} AS {x};" for x in loads) for n in range(height)}
        return faults("LOAD MODULE m0 AS top;", **modules, **{f"m{height}": "CREATE LOCAL STREAM s (a TEXT);"})

    [deep] = tower(8, "a")
    assert "8 deep" in deep.message
    assert deep.message.endswith("within a at modules/m0.sql:1, within top at views.sql:3.)")
    assert "over 1,000 statements" in tower(7, "abcdefghij")[-1].message
    wide = f"DECLARE PARAMETER p TEXT; CREATE VIEW v AS SELECT {':p, ' * 5000} FROM s;"
    [large] = faults(f"LOAD MODULE m AS m PARAMETERS (p = '{'x' * 500_000}');", m=wide)
    assert "over 1,000,000 characters" in large.message


def test_the_fingerprint_and_the_stored_sources_cover_loaded_modules(tmp_path):
    (tmp_path / "modules").mkdir()
    (tmp_path / "fees.sql").write_text(f"{INPUTS}{LOAD};")

    def program_with(**modules):
        for name, text in modules.items():
            (tmp_path / "modules" / f"{name}.sql").write_text(text)
        return load_program(tmp_path)

    first = program_with(fees=FEES)
    assert program_with(fees=f"-- A comment.\n{FEES}", unused="Not SQL.").fingerprint == first.fingerprint
    assert program_with(fees=FEES.replace("0.01", "0.02")).fingerprint != first.fingerprint
    assert program_with(fees=FEES.replace("SUM", "COUNT")).fingerprint != first.fingerprint
    with open_folder(tmp_path / "data", program_with(fees=FEES)):
        stored = json.loads((tmp_path / "data" / "identity.json").read_text())["sources"]
    assert stored == {"fees.sql": f"{INPUTS}{LOAD};", "modules/fees.sql": FEES}
