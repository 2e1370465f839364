"""`postline batch` with the adapters of postline.toml."""

import json
import signal
from pathlib import Path

import pytest

from postline.daemon.batch import adapters as batch_adapters
from postline.daemon.cli import main
from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import MosquittoServer

VIEWS = """
CREATE STREAM sales (id BIGINT, item TEXT NOT NULL);
CREATE WINDOW prices (item TEXT PRIMARY KEY, price DECIMAL(9, 2) NOT NULL);
CREATE VIEW lines AS SELECT s.id, s.item, p.price FROM sales s JOIN prices p ON p.item = s.item;
CREATE VIEW takings AS SELECT item, SUM(price) AS amount FROM lines GROUP BY item;
"""
SETTINGS = """
[adapters.tills]
type = "files"
inputs.sales = { watch = "${SALES}", settle_seconds = 0, columns = { id = "Receipt" } }
outputs.lines = { folder = "books", format = "csv" }
outputs.takings = { folder = "books", format = "csv" }

[adapters.office]
type = "files"
inputs.prices = { follow = "prices.jsonl", settle_seconds = 0 }

[adapters.live]
type = "redis"
url = "${LIVE_URL}"
outputs.takings = {}
"""
FILES = ["batch", ".", "sales=in/a.csv", "prices=prices.jsonl", "--out", "out"]


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("views.sql").write_text(VIEWS)
    Path("postline.toml").write_text(SETTINGS)
    Path("prices.jsonl").write_text('{"item": "tea", "price": 10}\n{"item": "jam", "price": 9.5}')
    Path("in/a.csv").write_text("Receipt,item\n1,tea\n2,jam\n3,tea\n")


def test_files_take_their_adapters_spelling_and_nothing_else_of_it():
    assert main([*FILES, "--sort", "lines=price,ID:desc"]) == 0
    assert Path("out/lines.csv").read_text() == "id,item,price\n2,jam,9.50\n3,tea,10.00\n1,tea,10.00\n"
    assert Path("out/takings.csv").read_text() == "item,amount\njam,9.50\ntea,20.00\n"
    assert not Path("books").exists()


def test_a_batch_publishes_once_however_often_it_is_run(monkeypatch, capsys, redis_server):
    monkeypatch.setenv("SALES", "in")
    monkeypatch.setenv("LIVE_URL", redis_server.url)
    monkeypatch.setattr(batch_adapters, "COMMIT_ROWS", 2)
    command = ["batch", ".", "--from", "tills,office", "--to", "tills", "--to", "live", "--out", "out", "--json"]

    def lines():
        return [row for path in sorted(Path("books").glob("date=*/*")) for row in path.read_text().split()[1:]]

    for sent in ([3, 2, 2], [0, 2, 0]):
        assert main(command) == 0
        assert [each["sent"] for each in json.loads(capsys.readouterr().out)["sinks"]] == sent
        assert lines() == ["1,tea,10.00", "2,jam,9.50", "3,tea,10.00"]
    assert Path("books/takings.csv").read_text() == Path("out/takings.csv").read_text()
    assert not Path(".batches").exists()

    Path("in/b.csv").write_text("Receipt,item\n4,tea\n")
    assert main(command) == 1
    assert "--to tills: lines in books belongs to the log batch-" in capsys.readouterr().err
    assert len(lines()) == 3
    assert main([*FILES[:-1], "books"]) == 1
    assert "choose another --out" in capsys.readouterr().err


def test_kafka_is_read_to_its_end_with_no_offset_stored_and_published_to_once(kafka, capsys):
    client, sales, lines, group = KafkaClient(kafka.address), unique("sales"), unique("lines"), unique("group")
    client.create(sales)
    client.write(sales, [b'{"id": 1, "item": "tea"}'])
    Path("postline.toml").write_text(f"""
        [adapters.bus]
        type = "kafka"
        brokers = "{kafka.address}"
        group = "{group}"
        inputs.sales = {{ topic = "{sales}" }}
        outputs.lines = {{ topic = "{lines}" }}
    """)
    command = ["batch", ".", "prices=prices.jsonl", "--from", "bus", "--to", "bus", "--out", "out"]
    assert main(command) == main(command) == 0
    client.write(sales, [b'{"id": 2, "item": "tea"}'])
    assert main(command) == 1
    assert f"{lines} holds lines of log batch-" in capsys.readouterr().err
    assert [json.loads(each.value()) for each in client.read(lines)] == [{"id": 1, "item": "tea", "price": "10.00"}]
    assert not client.committed(group)


def test_mqtt_gives_its_retained_rows_and_all_that_waits_and_keeps_them_for_the_service(tmp_path):
    Path("views.sql").write_text(VIEWS.replace("id BIGINT", "id BIGINT PRIMARY KEY"))
    command = ["batch", ".", "--from", "field", "--out", "out"]
    with MosquittoServer(tmp_path / "broker") as broker, broker.client() as client:
        client.publish("prices/tea", '{"item": "tea", "price": 10}', retain=True)
        Path("postline.toml").write_text(f"""
            [adapters.field]
            type = "mqtt"
            url = "{broker.url}"
            client_id = "shop"
            inputs = {{ sales = {{ topic = "sales" }}, prices = {{ topic = "prices/+" }} }}
        """)
        with Daemon(tmp_path) as daemon:
            eventually(lambda: daemon.rows("/v1/views/prices"))
            assert daemon.stop(signal.SIGTERM) == 0
        client.publish("prices/jam", '{"item": "jam", "price": 9.5}')
        client.publish("sales", '{"id": 1, "item": "tea"}', '{"id": 2, "item": "jam"}')
        assert main(command) == 0
        assert Path("out/takings.csv").read_text() == "item,amount\njam,9.50\ntea,10.00\n"
        with Daemon(tmp_path) as daemon:
            eventually(lambda: sorted(row["amount"] for row in daemon.rows("/v1/views/takings")) == ["10.00", "9.50"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", "live"], "LIVE_URL is not set"),
        (["--to", "office"], "no adapter of that name with outputs"),
        (["--from", "till"], "Did you mean tills?"),
        (["--sort", "lines=cost"], "lines has no column cost"),
        (["--encoding", "ansi-ish"], "There is no encoding ansi-ish"),
    ],
)
def test_a_faulty_command_says_why(capsys, options, message):
    assert main([*FILES, *options]) == 1
    assert message in capsys.readouterr().err
