"""The console in Chromium, on a real service that is open to its own machine."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.daemon.process import Daemon

SQL = """
CREATE STREAM moves (id BIGINT PRIMARY KEY, account TEXT NOT NULL, branch TEXT, amount DECIMAL(30, 2) NOT NULL);
CREATE WINDOW accounts (account TEXT PRIMARY KEY, "constructor" BIGINT);
CREATE LOCAL VIEW known AS
SELECT m.id, m.account, m.branch, m.amount FROM moves m JOIN accounts a ON a.account = m.account;
-- <b>Every</b> move of a known account.
CREATE VIEW journal AS SELECT * FROM known;
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM journal GROUP BY account;
CREATE VIEW branches AS SELECT branch, SUM(amount) AS balance FROM journal WHERE id < 1000 GROUP BY branch;
CREATE VIEW rolled AS SELECT account, COUNT(*) AS lines FROM journal WHERE id < 1000 GROUP BY ROLLUP (account);
CREATE CHECK no_overdraft ON balances (balance >= 0);
"""
HOSTILE = """<img src=x onerror="alert(1)"></td>&amp;'?a=b&c#/%2F+"""
HUGE_ID, HUGE = 2**63 - 1, "9007199254740993123456.78"
NAMES = [f"A{number:03}" for number in range(120)]


def move(number, account, amount, branch="north"):
    return {"id": number, "account": account, "branch": branch, "amount": amount}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "views.sql").write_text(SQL)
    with Daemon(folder) as running:
        running.token = (folder / "data/admin.token").read_text().strip()
        running.post("accounts", {"account": HOSTILE, "constructor": HUGE_ID}, *({"account": name} for name in NAMES))
        running.post("moves", *(move(number, name, f"{10 * number}.50") for number, name in enumerate(NAMES)))
        running.post("moves", move(500, HOSTILE, "0.10", None), move(HUGE_ID, HOSTILE, HUGE))
        yield running


def test_the_overview_accounts_for_every_event_and_draws_the_rates(tab, daemon):
    page = tab.open()
    tab.shows("Healthy", "aside")
    daemon.post("accounts", *[{"account": NAMES[0]}] * 2000)
    posted = json.loads(daemon.request("/v1/status")[1])["inputs"]["accounts"]["posted"]
    expect(tab.rows("Inputs").filter(has_text="accounts").locator("td").nth(3)).to_have_text(f"{posted:,}")
    expect(page.get_by_role("img", name="Throughput")).to_have_attribute("aria-label", re.compile("at most [1-9]"))
    expect(page.get_by_role("img", name="Latency")).to_have_attribute("aria-label", re.compile("at most [0-9.]*[1-9]"))


def test_the_overview_shows_failing_adapters_and_a_cluster(tab):
    shard = {"shard": "0", "owner": "http://a", "state": "up", "commit": 1234, "standby": None, "problem": None}
    lost = shard | {"shard": "1", "owner": None, "state": "unserved", "commit": None, "problem": HOSTILE}
    cluster = {"group": "books", "member": "http://a", "members": ["http://a"], "shards": [shard, lost]}
    source = {"state": "down", "problem": "No broker answers.", "failures": 3, "lag": {"moves": 4000, "accounts": 5}}
    unready = {"ready": False, "problems": [HOSTILE]}  # A member lists each shard's problem here too.
    tab.amend("/v1/status", lambda status: status | unready | {"cluster": cluster, "sources": {"bus": source}})
    page = tab.open()
    tab.has_column("Shards", 3, ["http://a (this one)", "\N{EN DASH}"])
    tab.has_column("Sources", 3, ["4,005"])
    expect(page.locator(".notice")).to_have_text([HOSTILE, "Source bus is down: No broker answers."])
    tab.shows("Not ready", "aside")
    unready.clear()
    tab.shows("Needs attention", "aside")


def test_the_dataflow_shows_rates_and_each_elements_source(tab, daemon):
    page = tab.open("dataflow")
    expect(page.locator(".box")).to_have_count(7)
    expect(page.locator(".graph .edge")).to_have_count(6)
    expect(page.get_by_label("known", exact=True)).to_contain_text("not counted")
    daemon.post("moves", *(move(number, NAMES[0], "0") for number in range(2000, 2500)))
    expect(page.get_by_label("journal", exact=True).locator(".measure")).to_have_text(re.compile(r"^[1-9][\d,.]*/s"))
    page.get_by_label("journal", exact=True).press("Enter")
    expect(page.locator(".listing li")).to_have_text(SQL.splitlines()[5:7])
    tab.shows("views.sql:6")


def test_a_window_is_paged_sorted_filtered_and_summed_and_its_address_keeps_that(tab):
    page = tab.open("windows")
    page.get_by_role("link", name="balances").click()
    tab.has_column("balances", 1, [HOSTILE, *NAMES[:49]])
    tab.press("Last")
    tab.has_column("balances", 1, NAMES[99:])
    tab.press("Sort by balance")
    tab.has_column("balances", 1, NAMES[:50])
    tab.press("Sort by balance")
    expect(tab.rows("balances").first).to_contain_text("9,007,199,254,740,993,123,456.88")
    for column, typed in ("account", "a1"), ("balance", "990..1,020.50"):
        page.get_by_label(f"Filter {column}").fill(typed)
        page.keyboard.press("Enter")
    tab.press("Sums")
    page.reload()
    tab.has_column("balances", 2, ["1,020.50", "1,010.50", "1,000.50"])
    tab.shows("3,031.50", "tfoot")
    tab.tolerated = "status of 400"
    page.get_by_label("Filter balance").fill(">lots")
    page.keyboard.press("Enter")
    tab.shows("Cannot filter on balance")
    expect(tab.rows("balances")).to_have_count(0)


def test_a_window_is_live_without_disturbing_what_is_being_typed_and_rests_while_hidden(tab, daemon):
    page = tab.open("windows/accounts?where.constructor=not+null")
    tab.has_column("accounts", 2, [str(HUGE_ID)])
    page.get_by_label("Filter account").press_sequentially("half")
    daemon.post("accounts", {"account": NAMES[1], "constructor": 7})
    tab.has_column("accounts", 2, [str(HUGE_ID), "7"])
    expect(page.get_by_label("Filter account")).to_be_focused()
    expect(page.get_by_label("Filter account")).to_have_value("half")

    page.clock.install()
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.wait_for_timeout(1500)  # For what was already under way.
    asked = len(tab.urls)
    daemon.post("accounts", {"account": NAMES[1]})
    page.clock.run_for(60_000)
    assert tab.urls[asked:] == []
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))")
    tab.has_column("accounts", 2, [str(HUGE_ID)])


def test_a_click_on_a_balance_leads_to_its_events(tab):
    page = tab.open("windows/balances")
    tab.rows("balances").first.locator("td").nth(1).click()
    tab.has_column("Events", 5, ["9,007,199,254,740,993,123,456.78", "0.10"])
    tab.has_column("Events", 6, ["9,007,199,254,740,993,123,456.88", "0.10"])
    tab.shows("Equals the sum of its events")
    expect(page.locator("tr.detail").first).to_contain_text(f"id {HUGE_ID} account {HOSTILE}")


@pytest.mark.parametrize(("window", "changes"), [("branches?where.branch=null", 1), ("rolled?where.account=null", 121)])
def test_a_row_with_a_null_or_hidden_key_is_traced(tab, window, changes):
    tab.open(f"windows/{window}").get_by_role("link", name="Events").click()
    expect(tab.page.locator(".range")).to_have_text(re.compile(f" of {changes}$"))


def test_rejects_and_parked_events_are_corrected_retried_and_dropped_by_an_admin(tab, daemon):
    records = [move(HUGE_ID - 1, NAMES[2], HOSTILE), move(1001, NAMES[3], "-40"), move(1002, f"{HOSTILE}?", "1")]
    unreadable, overdrawn, parked = (daemon.post("moves", each)["outcomes"][0] for each in records)
    page = tab.open("rejects")
    tab.has_column("Rejects", 5, ["bad_value", "check_failed"])
    tab.shows(unreadable["reason"])
    tab.rows("Rejects").first.get_by_role("checkbox").check()
    tab.press("Correct…")
    tab.shows("Correcting needs an admin token", "dialog")
    tab.sign_in("not-a-token-of-this-service")
    tab.shows("not known", "dialog")
    tab.sign_in(daemon.token)
    page.get_by_label("The whole record").fill(json.dumps(records[0] | {"amount": 0}))
    tab.press("Retry", "dialog")
    tab.shows("1 posted")
    assert daemon.post("moves", records[0] | {"amount": 0})["duplicate"] == 1  # So its id was not rounded.

    tab.has_column("Rejects", 5, ["check_failed"])
    tab.press("Drop all…")
    page.keyboard.press("Escape")
    tab.press("Retry all…")
    tab.press("Retry", "dialog")
    tab.shows(overdrawn["reason"], ".notice")
    page.get_by_label("Code").select_option("cycle")
    tab.shows("None passes the filter")

    page.get_by_role("link", name="Parked").click()
    tab.shows(parked["reason"])
    page.get_by_label("Choose this page").check()
    tab.press("Drop 1 chosen…")
    tab.press("Drop", "dialog")
    tab.shows("Nothing is parked")
    assert (daemon.rows("/v1/parked"), len(daemon.rows("/v1/rejects"))) == ([], 1)
    assert daemon.token not in "".join(tab.urls)


def test_the_sql_box_keeps_every_digit_and_the_order_of_columns(tab):
    page = tab.open("sql")
    query = 'SELECT account, id, amount AS "1", [id] AS "__proto__" FROM moves ORDER BY amount DESC LIMIT 1'
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Control+Enter")
    cells = [HOSTILE, str(HUGE_ID), "9,007,199,254,740,993,123,456.78", f"[{HUGE_ID}]"]
    expect(tab.rows("Result").locator("td")).to_have_text(cells)
    tab.tolerated = "status of 400"
    tab.open(f"sql?q={quote('SELECT balanse FROM balances')}")
    tab.shows("Did you mean balance?")
    expect(page.get_by_label("Query")).to_have_value("SELECT balanse FROM balances")


def test_no_page_is_wider_than_a_phone_and_a_wrong_address_is_explained(tab):
    tab.page.set_viewport_size({"width": 375, "height": 700})
    pages = {"": "Inputs", "dataflow?show=known": "lookup", "windows/balances": "of 121", "sql": "journal"}
    pages |= {"windows/%E0": "There is no window", "trace/journal": "no window journal", "constructor": "no such page"}
    for address, words in (pages | {"jobs": "No jobs"}).items():
        tab.open(address)
        tab.shows(words)
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 375, address


def test_the_files_come_under_a_strict_policy_and_only_to_the_services_own_origin(tab, daemon):
    policy = tab.page.goto(daemon.url).headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "unsafe" in policy) == (
        True,
        True,
        False,
    )
    for headers in {"Sec-Fetch-Site": "cross-site"}, {"Host": "ledger.example"}:
        assert daemon.request("/", headers=headers)[0] == 403
    for path in "/console/../http/console.py", "/console/%2e%2e/status.py", "/console/pages":
        assert daemon.request(path)[0] == 404


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("balances", '{"limit": 1001}', 400, "<= 1000"),
        ("balances", '{"offset": -1}', 400, ">= 0"),
        ("balances", '{"offset": 100000000000000000000}', 200, '"rows":[]'),
        ("balances", "[" * 5000, 400, "does not describe a page"),
        ("balances", " " * (2 << 20), 413, "1 MiB"),
        ("journal", "{}", 400, "is a stream"),
        ("known", "{}", 400, "LOCAL"),
        ("balanses", "{}", 404, "Did you mean balances?"),
    ],
    ids=range(8),
)
def test_a_page_that_cannot_be_had_is_refused_in_words(daemon, name, body, status, words):
    answer, reply = daemon.request(f"/v1/pages/{name}", body)
    assert (answer, words in reply.decode()) == (status, True), reply
