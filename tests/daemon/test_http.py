"""The API and the metrics of one running service. Each test keeps to inputs or keys of its own."""

import base64
import json
import re
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from postline.daemon.client import Client, Refused
from postline.daemon.http.address import BODY_BYTES_MAX, BODY_LINES_MAX
from tests.daemon.harness import SQL, account, move
from tests.daemon.process import POSTLINE, Daemon, postline

MORE = """
CREATE WINDOW Prices (Item TEXT, Day DATE, Price DECIMAL(9, 2), PRIMARY KEY (Item, Day));
CREATE WINDOW notes (n BIGINT PRIMARY KEY, note TEXT);
CREATE STREAM counted (id BIGINT PRIMARY KEY, account TEXT);
CREATE LOCAL VIEW secret AS SELECT c.id FROM counted c JOIN accounts a ON a.account = c.account;
CREATE VIEW total AS SELECT COUNT(*) AS n FROM secret;
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    program = tmp_path_factory.mktemp("program")
    (program / "views.sql").write_text(SQL + MORE)
    with Daemon(program) as running:
        yield running


def test_a_reply_lists_this_requests_lines_that_did_not_post(daemon):
    daemon.post("accounts", account("A"))
    lines = [move(1), None, move(1), move(2, "late"), move(3, amount=-5)]
    body = b"\r\n".join(json.dumps(line).encode() if line else b" " for line in lines) + b"\n\xff{"
    reply = json.loads(daemon.request("/v1/inputs/MOVES", body)[1])
    assert [reply[name] for name in ("posted", "duplicate", "parked", "rejected")] == [1, 1, 1, 2]
    assert [(each["line"], each["outcome"], each["code"]) for each in reply["outcomes"]] == [
        (3, "duplicate", None),
        (4, "parked", None),
        (5, "rejected", "check_failed"),
        (6, "rejected", "unreadable"),
    ]
    (parked,) = daemon.rows("/v1/parked?input=moves")
    assert (parked["position"], json.loads(parked["original"])) == ("http:4", move(2, "late"))
    (reject,) = daemon.rows("/v1/rejects?input=moves&code=unreadable")
    assert base64.b64decode(reject["original_base64"]) == b"\xff{"
    supplied = daemon.post("accounts", account("late"))
    assert (supplied["posted"], supplied["outcomes"], daemon.rows("/v1/parked?input=moves")) == (1, [], [])
    assert daemon.post("moves") == supplied | {"posted": 0}


@pytest.mark.parametrize(
    ("query", "prices"),
    [
        ("", ["1.50", "2.00", "3.00"]),
        ("item=a%26b", ["1.50", "2.00"]),
        ("ITEM=a%26b&day=2026-01-02", ["2.00"]),
        ("item=a%26b&day=2026-01-02&price=9", []),
        ("item=c&day=2026-01-02", []),
        ("price=1.5&price=3", ["1.50", "3.00"]),
    ],
)
def test_filters(daemon, query, prices):
    rows = [("a&b", "2026-01-01", 1.5), ("a&b", "2026-01-02", 2), ("c", "2026-01-01", 3)]
    daemon.post("prices", *({"item": item, "day": day, "price": price} for item, day, price in rows))
    assert sorted(row["Price"] for row in daemon.rows(f"/v1/views/prices?{query}")) == prices


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "words"),
    [
        ("/v1/inputs/movs", "{}", {}, 404, "Did you mean moves?"),
        ("/v1/inputs/balances", "{}", {}, 400, "not an INPUT"),
        ("/v1/inputs/moves", None, {}, 405, "takes POST"),
        ("/v1/inputs/moves", "", {"Content-Length": str(BODY_BYTES_MAX + 1)}, 413, "64 MiB"),
        pytest.param("/v1/inputs/moves", "1\n" * (BODY_LINES_MAX + 1), {}, 413, "1,000,000 lines", id="lines"),
        ("/v1/inputs/moves", "{}", {"Origin": "http://example.org"}, 403, "another origin"),
        ("/v1/inputs/moves", "{}", {"Content-Encoding": "gzip"}, 415, "uncompressed"),
        ("/v1/inputs/moves", "{}", {"Origin": "null"}, 403, "another origin"),
        ("/v1/views/balances", None, {"Host": "example.org"}, 403, "Host"),
        ("/v1/views/balances", None, {"Host": "127.0.0.1.example.org"}, 403, "Host"),
        ("/v1/views/balances", None, {"Sec-Fetch-Site": "cross-site"}, 403, "another origin"),
        ("/v1/changes/balances", None, {"Origin": "http://localhost:1"}, 403, "another origin"),
        ("/metrics", None, {"Host": "example.org"}, 403, "Host"),
        ("/v1/admin/snapshot", "", {}, 401, "needs an admin token"),
        ("/v1/admin/snapshot", "", {"Authorization": "Bearer \xff"}, 401, "not known"),
        ("/v1/changes/jornal", None, {}, 404, "Did you mean journal?"),
        ("/v1/changes/moves", None, {}, 400, "a view of it"),
        ("/v1/changes/secret", None, {}, 400, "LOCAL"),
        ("/v1/changes/balances?acount=A", None, {}, 400, "Did you mean account?"),
        ("/v1/changes/balances?_after=-1", None, {}, 400, "a commit's number"),
        ("/v1/changes/journal?_after=999999", None, {}, 409, "no commit 999999"),
        ("/v1/changes/journal?_after=0", None, {"Last-Event-ID": "0-abc"}, 409, "another log"),
        ("/v1/views/balance", None, {}, 404, "Did you mean balances?"),
        ("/v1/views/journal", None, {}, 400, "is a stream"),
        ("/v1/views/secret", None, {}, 400, "LOCAL"),
        ("/v1/views/balances?acount=A", None, {}, 400, "Did you mean account?"),
        ("/v1/views/prices?day=soon", None, {}, 400, "Cannot filter on Day"),
        ("/v1/statos", None, {}, 404, "Did you mean /v1/status?"),
    ],
)
def test_refusals_explain_themselves_and_post_nothing(daemon, path, body, headers, status, words):
    before = daemon.post("moves")["commit"]
    got, reply = daemon.request(path, body, headers)
    assert (got, words in json.loads(reply)["error"], daemon.post("moves")["commit"]) == (status, True, before)


def test_large_replies_are_whole_and_clients_may_hang_up(daemon):
    daemon.post("notes", *({"n": n, "note": "x" * 1000} for n in range(20_000)))
    for request in [
        b"GET /v1/views/notes HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b'POST /v1/inputs/notes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"n":-1}\n',
        b'POST /v1/inputs/notes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n\r\n{"n":0}',
    ]:
        with socket.create_connection(("127.0.0.1", daemon.port)) as client:
            client.sendall(request)
    daemon.post("notes", {"n": 1})
    assert sorted(row["n"] for row in daemon.rows("/v1/views/notes")) == list(range(20_000))


def test_metrics_count_events_and_are_those_documented(daemon):
    daemon.post("accounts", account("known"))
    known = {"id": 1, "account": "known", "extra": 1}
    commit = daemon.post("counted", known, known, {"id": 2, "account": "unknown"}, {"id": "x"})["commit"]
    families = list(text_string_to_metric_families(daemon.request("/metrics")[1].decode()))
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    for outcome in ("posted", "duplicate", "parked", "rejected"):
        assert values["postline_events_total", "counted", outcome] == 1
    assert values["postline_ignored_fields_total", "counted"] == 2
    assert values["postline_parked_events", "counted"] == values["postline_window_rows", "total"] == 1
    assert values["postline_commits_total",] == commit
    events = sum(value for key, value in values.items() if key[0] == "postline_events_total")
    assert values["postline_commit_latency_seconds_count",] == events
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
    documented = set(re.findall(r"^\| `(postline_\w+?)(?:_total)?` \| (\w+) ", manual, re.MULTILINE))
    assert {(family.name, family.type) for family in families if family.name.startswith("postline_")} == documented


def test_the_command_line_finds_the_admin_token_from_the_url_alone(daemon, tmp_path):
    commit = daemon.post("accounts", account("snapshot"))["commit"]
    done = postline("snapshot", "--url", daemon.url, env={}, cwd=tmp_path)
    assert done.stdout == f"The latest snapshot is of commit {commit}.\n"
    data = daemon.log.with_name("data")
    assert [int(file.stem) for file in (data / "snapshots").iterdir()] == [commit]
    assert [path for path in (data, *data.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_the_admin_token_goes_to_nothing_that_only_passes_on_the_services_proof(daemon):
    credentials = []

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            credentials.append(self.headers["Authorization"])
            status, body = daemon.request(self.path, None if self.command == "GET" else "")
            self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))

        do_POST, protocol_version = do_GET, "HTTP/1.1"

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(Refused, match="needs an admin token"):
            Client(f"http://127.0.0.1:{relay.server_port}").admin("snapshot")
        relay.shutdown()
    assert credentials == [None, None]


def test_watch_prints_a_snapshot_and_then_each_change(daemon):
    first = daemon.post("accounts", account("w1", owner="watched"))["commit"]
    command = [POSTLINE, "watch", "accounts", "owner=watched", "--url", daemon.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            shown = "".join(iter(watch.stdout.readline, "\n"))
            assert shown == f"Snapshot at commit {first}\naccount  owner\nw1       watched\n"
            daemon.post("accounts", account("w1"), account("w2"), account("\x1b[2J", owner="watched"))
            shown = "".join(iter(watch.stdout.readline, "\n"))
            assert shown == f"Commit {first + 1}\ndeleted account=w1\naccount  owner\n\\x1b[2J  watched\n"
        finally:
            watch.terminate()
