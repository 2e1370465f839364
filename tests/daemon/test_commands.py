"""The command line, and the service as a process."""

import itertools
import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import pytest
import redis

from tests.daemon.harness import SQL, account, move
from tests.daemon.process import POSTLINE, Daemon, postline


@pytest.fixture
def program(tmp_path):
    (tmp_path / "views.sql").write_text(SQL)
    return tmp_path


def refusal(*words):
    done = postline(*words)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["moves.CSV", "moves.jsonl.gz"])
def test_a_file_in_another_format_is_refused_before_any_line_is_posted(tmp_path, name):
    (tmp_path / name).touch()
    assert "is not plain JSON Lines. Nothing was posted." in refusal("post", "moves", tmp_path / name)


def test_json_that_is_not_in_lines_is_refused_and_leaves_no_rejects(program):
    records, file = [account("A"), account("B")], program / "accounts.json"
    with Daemon(program) as daemon:
        for text in (json.dumps(records), json.dumps(records, indent=2), json.dumps(records[0], indent=2)):
            file.write_text(text + "\n")
            assert "Put each record on a line of its own" in refusal("post", "accounts", file, "--url", daemon.url)
        assert postline("rejects", "--json", "--url", daemon.url, check=True).stdout == ""

        file.write_text(f"{json.dumps(records[0])}\n{json.dumps(records)}\n")
        done = postline("post", "accounts", file, "--url", daemon.url)
        assert done.stdout.endswith("1 posted, 0 duplicate, 0 parked, 1 rejected\n")


def test_the_commands_that_init_prints_work(tmp_path):
    folder = tmp_path / "my ledger"
    commands = [shlex.split(line) for line in postline("init", folder).stdout.splitlines() if line.startswith("  ")]
    assert commands[0] == ["postline", "run", str(folder)]
    assert "already exists" in refusal("init", folder)
    assert "within_overdraft" in postline("check", folder).stdout
    with Daemon(folder) as daemon:
        environment = os.environ | {"POSTLINE_URL": daemon.url}
        said = [postline(*command[1:], env=environment, check=True).stdout for command in commands[1:]]
        assert said[1] == "3 posted, 1 duplicate, 0 parked, 0 rejected\n"
        assert re.search(r"shop +74\.75 +3", said[2])

        lines = "\n" * 1_000_001 + '{"id": "t9", "payer": "new", "payee": "shop", "amount": 1}\n\x1b[2J'
        done = postline("post", "transfers", input=lines, env=environment)
        assert done.returncode == 3
        assert re.match(r"stdin:1000002: parked: .*\nstdin:1000003: rejected \(unreadable\)", done.stdout)
        rejects = postline("rejects", env=environment).stdout
        assert (r"\x1b[2J" in rejects, "\x1b" in rejects + done.stdout) == (True, False)
        assert json.loads(postline("parked", "--json", env=environment).stdout)["input"] == "transfers"
        assert json.loads(postline("view", "balances", "--json", "account=cafe", env=environment).stdout)["lines"] == 2
        assert re.search(r"transfers +0 +3 +1 +1 +1 +1 +1 ", postline("status", env=environment).stdout)
        assert "Did you mean transfers?" in refusal("post", "transfer", os.devnull, "--url", daemon.url)
        assert "Is a directory" in refusal("post", "transfers", folder, "--url", daemon.url)
        assert "no column" in refusal("view", "balances", "\udcff=\udcff", "--url", daemon.url)

        example = (Path(__file__).parents[2] / "docs/client.md").read_text().split("```")[1].removeprefix("python")
        script = example.replace("http://127.0.0.1:8420", daemon.url) + "        break\nimport sys; print(*sys.modules)"
        printed = subprocess.check_output([sys.executable, "-c", script], text=True)
        assert (printed.count("Decimal('87.25')"), "pyarrow" in printed, "aiohttp" in printed) == (2, False, False)
        assert daemon.stop(signal.SIGINT) == 0


def test_the_demo_moves_balances_and_cleans_up(tmp_path):
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "cwd": tmp_path, "text": True}
    command, shown = [POSTLINE, "demo", "--seconds", "120"], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as demo:
        while "total" not in shown and (line := demo.stdout.readline()):
            shown += line
        demo.send_signal(signal.SIGINT)
        shown, errors = shown + demo.stdout.read(), demo.stderr.read()
    assert demo.returncode == 0
    totals = re.findall(r"total +(\S+) +(\S+)", shown)
    assert {usd for usd, _ in totals} == {"0.00"}
    assert len({lines for _, lines in totals}) > 1
    assert (shown.split()[-2:], errors, list(tmp_path.iterdir())) == (["init", "my-ledger"], "", [])


def test_a_wrong_data_option_is_told_the_right_one(program):
    with Daemon(program) as daemon:
        assert "with --url, in place of --data" in refusal("apply", program, "--data", program / "data")
        assert "and not both" in refusal("apply", program, "--data", program / "data", "--url", daemon.url)
    for words in (["verify"], ["backup", program / "copy"], ["apply", program]):
        assert f"Give --data {program / 'data'}." in refusal(*words, "--data", program)
        assert "is not a data folder or a finished backup" in refusal(*words, "--data", program / "nothing")


def test_a_folder_serves_one_process_and_one_program(program):
    run = ["run", program, "--listen", "127.0.0.1:0"]
    with Daemon(program) as daemon:
        assert "is locked" in refusal(*run)
        assert "in use" in refusal("run", program, "--data", program / "other", "--listen", f"127.0.0.1:{daemon.port}")
    (program / "views.sql").write_text(SQL.replace(">= 0", ">= -1"))
    assert "different program" in refusal(*run)
    (program / "views.sql").write_text("-- Only a comment is new.\n" + SQL)
    with Daemon(program) as daemon:
        assert daemon.stop(signal.SIGTERM) == 0


def test_kills_lose_nothing_acknowledged_and_redis_ends_up_exact(program, redis_server):
    (program / "postline.toml").write_text('[adapters.live]\ntype = "redis"\nurl = "${URL}"\noutputs.balances = {}')
    environment, numbers, answered, unanswered = os.environ | {"URL": redis_server.url}, itertools.count(0, 10), [], []

    def feed(daemon):
        with suppress(OSError, HTTPException):
            for start in numbers:
                unanswered.append(start)
                daemon.post("moves", *map(move, range(start, start + 10)))
                unanswered.remove(start)
                answered.append(start)

    for enough in (20, 60, 100):
        with Daemon(program, env=environment) as daemon:
            daemon.post("accounts", account("A"))
            feeders = [threading.Thread(target=feed, args=[daemon]) for _ in range(3)]
            for feeder in feeders:
                feeder.start()
            while len(answered) < enough:
                time.sleep(0.001)
            daemon.stop(signal.SIGKILL)
            for feeder in feeders:
                feeder.join()
    with Daemon(program, env=environment) as daemon:
        assert daemon.post("moves", *(move(start + n) for start in answered for n in range(10)))["posted"] == 0
        assert {daemon.post("moves", *map(move, range(start, start + 10)))["posted"] for start in unanswered} <= {0, 10}
        assert daemon.stop(signal.SIGTERM) == 0
    with redis.Redis(port=redis_server.port) as client:
        assert int(json.loads(client.get("postline:balances:A"))["balance"]) == 10 * len(answered + unanswered)


def test_a_full_disk_stops_the_service_and_a_restart_recovers(program):
    with Daemon(program) as daemon:
        daemon.post("accounts", account("A"))
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises((OSError, HTTPException)):
            daemon.post("moves", *map(move, range(5000)))
        assert daemon.process.wait(60) == 1
        assert "the log cannot be written" in daemon.log.read_text()
    with Daemon(program) as daemon:
        assert (len(daemon.rows("/v1/views/accounts")), daemon.rows("/v1/views/balances")) == (1, [])


def test_a_signal_during_start_up_is_a_clean_stop(program):
    with subprocess.Popen([POSTLINE, "run", program, "--listen", "127.0.0.1:0"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (program / "data").exists():
            time.sleep(0.001)
        process.terminate()
    assert process.returncode == 0
