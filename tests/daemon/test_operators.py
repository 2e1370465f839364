"""An operator at the command line, across a kill and at the memory limit."""

import json

import pytest

from postline.daemon.cli import main
from postline.daemon.client import Client, Refused
from tests.daemon.harness import SQL, account, move
from tests.daemon.process import Daemon


def test_listing_retrying_and_dropping(tmp_path, capsys):
    def command(*words):
        return main([*map(str, words), "--url", daemon.url]), capsys.readouterr().out.splitlines()

    def listed(*words):
        return [json.loads(line)["event"] for line in command(*words, "--json")[1]]

    (tmp_path / "views.sql").write_text(SQL)
    (tmp_path / "mended.json").write_text(json.dumps(move(2, amount=20), indent=2), encoding="utf-8-sig")
    with Daemon(tmp_path) as daemon, Client(daemon.url) as client:
        client.post("accounts", [account("A")])
        client.post("moves", b'{"id": 1, "account": "A", "amount": -5}\n{"id": 2,')
        client.post("moves", [move(number, "B" if number % 2 else "C") for number in range(3, 5003)])
        assert listed("parked", "--offset", 4095, "--limit", 2) == [4098, 4099]
        assert command("parked")[1][-1].startswith("There are more")
        assert command("rejects", "--drop") == (1, [])
        status, said = command("rejects", "--retry", "--all")
        assert (status, said[-1]) == (3, "0 posted, 0 duplicate, 0 parked, 1 rejected, 1 skipped")
        assert said[1].startswith("event 1, now 5003: rejected (check_failed)")
        assert command("rejects", "--retry", 2, "--record", f"@{tmp_path}/mended.json")[0] == 0
        assert client.rejects()[0]["position"] == "http:1 (retry of 1)"
        assert [client.retry("rejects", [5003])[each] for each in ("posted", "skipped")] == [1, 1]
        assert client.retry("parked", [3])["parked"] == 1
        assert command("parked", "--retry", 3, "--set", "account=A", "--set", "amount=100")[0] == 0
        assert client.drop("parked", where={"reason": client.parked({"event": 4})[0]["reason"]})["dropped"] == 2500
        with pytest.raises(Refused, match="Choose by"):
            client.drop("parked")
        before = client.status()["inputs"]["moves"] | {"oldest_parked_seconds": 0}
    with Daemon(tmp_path, "--memory-limit", "1M") as daemon, Client(daemon.url) as client:
        assert client.status()["inputs"]["moves"] | {"oldest_parked_seconds": 0} == before
        assert (client.read("balances")[0]["balance"], listed("parked")) == (115, [*range(5, 5003, 2)])
        with pytest.raises(Refused, match=r"limit is 1\.0 MiB\. The largest window is"):
            client.post("moves", [move(9999)])
        assert (daemon.request("/readyz")[0], b"postline_intake_stopped 1" in daemon.request("/metrics")[1]) == (
            503,
            True,
        )
        assert command("parked", "--drop", "--all") == (0, ["2,499 dropped, 0 skipped"])
        assert "Intake is stopped" in daemon.log.read_text()
        assert command("snapshot")[0] == 0
    assert main(["verify", "--data", str(tmp_path / "data")]) == 0
