"""Every reject reaches a sink that takes them, once, and the real daemon keeps that across kills."""

import json
import random
from collections import Counter

from postline.adapters.rejects import REJECTS
from postline.daemon.register import as_text
from tests.daemon.harness import MemorySink, account, delivered, in_loop, move, post, running
from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique


class LetterBox(MemorySink):
    takes_rejects = True

    async def send(self, stream, records):
        assert (stream, records.column_names) == (REJECTS.name, [column.name for column in REJECTS.columns])
        self._sent += records.to_pylist()


@in_loop
async def test_a_sink_gets_what_the_register_holds_whether_it_keeps_up_or_comes_later(tmp_path):
    early, late = LetterBox(), LetterBox()
    async with running(tmp_path, sinks=[early], crash=True) as service:
        await post(service, "moves", move(1, "B", -5), b"\xff{", move(2, "B", 5), move(3, "C", -1))
        await post(service, "moves", move(1, "B", -5), move(4, "D"), b"[]")
        await post(service, "accounts", b"?", account("B"))
        await delivered(service)
    async with running(tmp_path, sinks=[early, late]) as service:
        await post(service, "accounts", account("C"))
        await delivered(service)
        _, filed = await service.loop.read(lambda books: as_text(books.rejects()).to_pylist())
    assert early.journal == late.journal == filed
    assert Counter(letter["code"] for letter in filed) == {"unreadable": 3, "check_failed": 2}
    assert (filed[0]["original_base64"], json.loads(filed[-1]["original"])) == ("/3s=", move(3, "C", -1))


def test_kafka_in_out_and_dead_letters_are_exactly_once_across_kills(tmp_path, kafka):
    client, group, rounds, size = KafkaClient(kafka.address), unique("group"), 2, 6000
    moves, accounts = client.create(unique("moves"), 2), client.create(unique("accounts"))
    journal, dead = unique("journal"), client.create(unique("dead"), max_message_bytes=20_000)
    (tmp_path / "views.sql").write_text("""
        CREATE STREAM moves (id BIGINT NOT NULL, amount BIGINT, trace TEXT, sent TIMESTAMP);
        CREATE WINDOW accounts (account TEXT PRIMARY KEY);
        CREATE VIEW journal AS SELECT id, amount, trace, sent FROM moves;
        CREATE CHECK positive ON journal (amount > 0);
    """)
    (tmp_path / "postline.toml").write_text(f"""
        [adapters.bus]
        type = "kafka"
        brokers = "{kafka.address}"
        group = "{group}"
        inputs.moves = {{ topic = "{moves}", key = "id", headers = {{ trace = "trace-id" }}, timestamp = "sent" }}
        inputs.accounts = {{ topic = "{accounts}" }}
        outputs.journal = {{ topic = "{journal}", headers = {{ trace = "trace-id", sent = "sent" }} }}
        dead_letters = {{ topic = "{dead}" }}
    """)
    long = random.Random(1).randbytes(50_000)
    bad = {n: b'{"amount": -1}' if n % 200 else b"\xff%d" % n for n in range(0, rounds * size, 100)} | {1: long}

    def send(numbers):
        records = (
            {"key": str(n), "value": bad.get(n, b'{"amount": 1}'), "partition": n % 2, "headers": {"trace-id": f"t{n}"}}
            for n in numbers
        )
        client.write(moves, ({**each, "timestamp": 1500} for each in records), producer)

    producer = client.producer()
    client.write(accounts, [b'{"account": "A"}', b'{"account": "B"}', {"key": "A", "value": None}])
    for start in range(0, rounds * size, size):
        send(range(start, start + size))
        written = sum(client.ends(dead)) + 1  # The next start may abort a transaction, and that takes an offset.
        with Daemon(tmp_path):
            eventually(lambda before=written: sum(client.ends(dead)) > before)
    with Daemon(tmp_path) as daemon:
        ends = {(moves, 0): rounds * size // 2, (moves, 1): rounds * size // 2, (accounts, 0): 3}
        eventually(lambda: client.committed(group) == ends)
        eventually(lambda: json.loads(daemon.request("/v1/status")[1])["sinks"]["bus"]["lag_commits"] == 0)
        assert daemon.rows("/v1/views/accounts") == [{"account": "B"}]

    def at_least(topic, count):
        return eventually(lambda: len(found := list(client.read(topic))) >= count and found)

    posted = [(json.loads(each.value())["id"], each.headers()) for each in at_least(journal, rounds * size - len(bad))]
    sent = ("sent", b"1970-01-01T00:00:01.500000Z")
    assert sorted(posted) == [(n, [("trace-id", b"t%d" % n), sent]) for n in range(rounds * size) if n not in bad]
    letters = [(dict(each.headers()), each.value()) for each in at_least(dead, len(bad))]
    by_position = {headers["postline.position"].decode(): (headers, value) for headers, value in letters}
    assert len(letters) == len(by_position) == len(bad)
    for number, original in bad.items():
        headers, value = by_position[f"{moves}[{number % 2}]@{number // 2}"]
        assert value == original or (number == 1 and len(value) > 15_000 and original.startswith(value))
        assert (headers["postline.input"], int(headers["postline.length"])) == (b"moves", len(original))
        is_negative = b"amount" in original
        assert headers["postline.code"] == (b"check_failed" if is_negative else b"unreadable")
        assert (b"positive" in headers["postline.reason"]) == is_negative
