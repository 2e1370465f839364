"""The console on a service that needs tokens: signing in, jobs, a new program and an outage."""

import os
import signal

import pytest
from playwright.sync_api import expect

from tests.daemon.harness import SQL
from tests.daemon.process import Daemon, postline
from tests.servers.server import free_ports

TOKENS = {right: f"secret-{right}-0123456789" for right in ("read", "post", "admin")}
JOBS = """
[jobs.close.steps.prepare.steps.greet]
run = ["echo", "<script>alert(1)</script>"]

[jobs.close.steps.prepare.steps.divide]
run = ["echo", "divided by zero"]
on_errors = "continue"

[jobs.close.steps.publish]
after = ["prepare"]
wait = { file = "approved" }
run = ["true"]
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operating")
    (folder / "views.sql").write_text(SQL)
    (folder / "postline.toml").write_text(JOBS)
    environment = os.environ | {f"POSTLINE_{right.upper()}_TOKEN": token for right, token in TOKENS.items()}
    with Daemon(folder, "--listen", f"127.0.0.1:{free_ports(1)[0]}", env=environment) as running:
        running.folder = folder
        yield running


def test_nothing_is_shown_without_a_token_that_may_read(tab, daemon):
    calls = [("/v1/program", None), ("/v1/traffic", None), ("/v1/pages/balances", "{}")]
    assert [daemon.request(*call)[0] for call in calls] == [401] * 3
    page = tab.open("windows/balances")
    tab.sign_in(TOKENS["post"])
    tab.shows("lacks the read right")
    tab.sign_in(TOKENS["read"])
    tab.shows("No rows yet")
    page.reload()
    tab.shows("Read only", "aside")
    tab.tolerated = "status of 401"  # For a page that was on its way.
    tab.press("Sign out")
    tab.shows("needs a read or admin token")
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_a_job_is_started_watched_cancelled_and_resumed(tab, daemon):
    page = tab.open("jobs")
    tab.sign_in(TOKENS["read"])
    page.get_by_role("link", name="close").click()
    tab.press("Start a run…")
    tab.shows("Starting a job needs an admin token", "dialog")
    tab.sign_in(TOKENS["admin"])
    page.get_by_label("Values").fill("date = 2026-03-31")
    tab.press("Start", "dialog")
    tab.has_column("Steps", 2, ["Completed with errors", "Completed", "Completed with errors", "Waiting"])
    expect(tab.rows("Steps").nth(2)).to_contain_text("divided by zero")
    expect(tab.rows("Steps").last.locator(".held")).to_contain_text("approved")
    page.get_by_role("link", name="Log of prepare.greet").click()
    tab.shows("<script>alert(1)</script>", "pre")

    tab.press("Cancel the run…")
    tab.press("Cancel the run", "dialog")
    tab.has_column("Runs", 2, ["Cancelled"])
    tab.press("Settle prepare.divide")
    page.get_by_label("It did its work").check()
    tab.press("Settle", "dialog")
    (daemon.folder / "approved").write_text("yes")
    tab.press("Resume…")
    tab.press("Resume", "dialog")
    tab.has_column("Steps", 2, ["Completed"] * 4)
    tab.has_column("Runs", 5, ["date 2026-03-31"])


def test_it_follows_a_new_program_and_an_outage(tab, daemon):
    page = tab.open("windows")
    tab.sign_in(TOKENS["read"])
    tab.has_column("Windows", 1, ["accounts", "balances", "riches"])
    (daemon.folder / "views.sql").write_text(f"{SQL}CREATE VIEW tally AS SELECT COUNT(*) AS moves FROM journal;")
    applied = postline("apply", daemon.folder, "--history", "rebuild", "--url", daemon.url)
    assert applied.returncode == 0, applied.stderr
    page.get_by_role("link", name="tally").click()
    tab.has_column("tally", 1, ["0"])

    tab.tolerated = "status of 503|net::ERR_"
    daemon.stop(signal.SIGKILL)
    daemon.process.stdout.close()
    tab.shows("The service cannot be reached")
    # So small a log is recovered between two looks, so the page is given that answer for longer.
    page.route("**/v1/status", lambda route: route.fulfill(status=503, json={"error": "It is still recovering."}))
    daemon.launch().await_ready()
    tab.shows("The service is recovering")
    page.unroute_all()
    tab.shows("Healthy", "aside")
    expect(page.locator(".notice")).to_have_count(0)
    tab.has_column("tally", 1, ["0"])
