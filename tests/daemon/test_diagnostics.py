"""A service's messages, and the variables that stand for the options of `postline run`."""

import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.daemon.cli.diagnostics import JsonLines, Text
from tests.daemon.harness import SQL, account
from tests.daemon.process import POSTLINE, Daemon, postline
from tests.kafka_client import eventually
from tests.servers import RedisServer

SECRET = "barley-and-rye"
MISHAPS = f"""
import logging, sys, threading, warnings
from postline.adapters import secrets
from postline.daemon.cli.diagnostics import to_stderr

def fail(*_):
    raise ValueError("{SECRET}")

secrets.remember("{SECRET}")
with to_stderr(sys.argv[1], None):
    logging.getLogger("library").warning("%s", "{SECRET}", extra={{"url": "x:{SECRET}", "level": "forged"}})
    logging.getLogger("library").warning("%d", "{SECRET}")
    warnings.warn("{SECRET}")
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    type("Doomed", (), {{"__del__": fail}})()
    fail()
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "views.sql").write_text(SQL)
    return tmp_path


def messages(text):
    return [json.loads(line) for line in text.splitlines()]


def test_messages_name_their_adapter_and_commit(program):
    (program / "postline.toml").write_text('[adapters.live]\ntype = "redis"\nurl = "${URL}"\noutputs.balances = {}')
    with RedisServer(program / "redis", "--requirepass", SECRET) as server:
        environment = {"URL": server.url.replace("//", f"//:{SECRET}@"), "POSTLINE_DATA": str(program / "elsewhere")}
        with Daemon(program, env=os.environ | environment) as daemon:
            eventually(lambda: "is connected" in daemon.log.read_text())
            commit = daemon.post("accounts", account("A"))["commit"]
            server.kill()
            eventually(lambda: "is down" in daemon.log.read_text())
            assert daemon.stop(signal.SIGTERM) == 0
    written = messages(daemon.log.read_text())
    assert {tuple(each)[:4] for each in written} == {("time", "level", "logger", "message")}
    assert {datetime.fromisoformat(each["time"]).tzname() for each in written} == {"UTC"}
    down = next(each for each in written if "is down" in each["message"])
    assert (down["level"], down["adapter"], down["commit"]) == ("warning", "live", commit)
    assert [each["url"] for each in written if "url" in each] == [daemon.url]
    assert SECRET not in daemon.log.read_text()
    assert ((program / "elsewhere/log").exists(), (program / "data").exists()) == (True, False)


@pytest.mark.parametrize("form", ["json", "text"])
def test_warnings_and_uncaught_errors_are_messages_with_no_secret(form):
    done = subprocess.run([sys.executable, "-c", MISHAPS, form], capture_output=True, text=True)
    assert (done.returncode, SECRET in done.stderr, done.stderr.count("ValueError: ***")) == (1, False, 3)
    if form == "json":
        levels = [each["level"] for each in messages(done.stderr)]
    else:
        levels = [line.split()[2].lower() for line in done.stderr.splitlines() if not line.startswith("  ")]
    assert levels == ["warning", "warning", "error", "warning", "critical"]


@given(st.text(st.characters() | st.sampled_from("\n\r\x1b\x9b\u2028\udc80%")))
def test_no_text_breaks_out_of_its_message(text):
    record = logging.makeLogRecord({"name": "postline", "msg": "%s", "args": (text,)})
    line = JsonLines().format(record)
    assert (line.isprintable(), json.loads(line)["message"]) == (True, text)
    assert Text().format(record).replace("\n  ", "").isprintable()


def test_a_terminal_gets_text_unless_it_asks_for_json(tmp_path):
    def said(*options):
        ours, theirs = pty.openpty()
        with open(ours, "rb", buffering=0) as terminal, open(theirs) as stderr:  # noqa: PTH123
            assert subprocess.run([POSTLINE, "run", tmp_path / "nowhere", *options], stderr=stderr).returncode == 1
            return terminal.read(4096).decode()

    assert said().startswith("postline: ")
    assert [each["level"] for each in messages(said("--log-format", "json"))] == ["critical"]


def test_faulty_variables_are_all_named(program):
    variables = {"POSTLINE_LISTEN": "8420", "POSTLINE_TLS_CERTIFICATE": "", "POSTLINE_LOG_LEVEL": "loud"}
    done = postline("run", program, env=os.environ | variables)
    (fault,) = messages(done.stderr)
    assert (done.returncode, re.findall(r"POSTLINE_\w+", fault["message"])) == (1, list(variables))
    assert not (program / "data").exists()


def test_an_option_overrides_its_variable(program):
    variables = {"POSTLINE_LISTEN": "nonsense", "POSTLINE_MEMORY_LIMIT": "1M", "POSTLINE_LOG_LEVEL": "ERROR"}
    with Daemon(program, "--log-format", "text", env=os.environ | variables) as daemon:
        assert daemon.stop(signal.SIGTERM) == 0
    assert re.fullmatch(r"\S+ \S+ ERROR Intake is stopped.* limit is 1\.0 MiB.*\n", daemon.log.read_text())
