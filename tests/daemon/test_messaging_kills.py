"""The real daemon, killed five times while ids 1 to 100,000 come over MQTT, with every other messaging adapter on."""

import json
import socket
import time
from contextlib import ExitStack

from tests.daemon.process import Daemon
from tests.servers.mosquitto import MosquittoServer
from tests.servers.receivers import line_listener, mail_server, web_server
from tests.servers.server import free_ports

IDS, KILLS, ALERT_EVERY, LINES_A_RUN = 100_000, 5, 500, 1000
SQL = f"""
CREATE STREAM payments (id BIGINT PRIMARY KEY);
CREATE STREAM lines (id BIGINT PRIMARY KEY);
CREATE VIEW total AS SELECT COUNT(*) AS events, SUM(id) AS ids FROM payments;
CREATE VIEW line_total AS SELECT COUNT(*) AS events FROM lines;
CREATE VIEW alerts AS SELECT id FROM payments WHERE id % {ALERT_EVERY} = 0;
CREATE VIEW unfinished AS SELECT (id - 1) % 10 AS lane, COUNT(*) AS events FROM payments WHERE id > 3
    GROUP BY lane HAVING COUNT(*) < {IDS // 10};
"""
SETTINGS = """
[adapters.broker]
type = "mqtt"
url = "{broker}"
inputs.payments = {{ topic = "payments" }}
outputs.alerts = {{ topic = "alerts" }}
outputs.unfinished = {{ topic = "unfinished" }}
[adapters.socket]
type = "tcp"
inputs.lines = {{ port = {port} }}
outputs.alerts = {{ address = "127.0.0.1:{listener}", acknowledged = true }}
[adapters.hook]
type = "webhook"
outputs.alerts = {{ url = "http://127.0.0.1:{web}/" }}
[adapters.mail]
type = "smtp"
url = "smtp://127.0.0.1:{mail}"
from = "postline@example.com"
outputs.alerts = {{ to = "desk@example.com", records_max = 5 }}
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def lines_of(ids):
    return "".join(f'{{"id": {number}}}\n' for number in ids).encode()


def payloads(ids):
    """Single events, an array, and then JSON Lines. Few enough for the broker's default queue."""
    singles = [json.dumps({"id": number}) for number in ids[:50]]
    array = json.dumps([{"id": number} for number in ids[50:100]])
    return [*singles, array, *(lines_of(ids[first : first + 100]) for first in range(100, len(ids), 100))]


def mailed(mailbox):
    words = [word for message in mailbox.taken for word in message.get_content().split()]
    return [{"id": int(a), "_sequence": int(b)} for a, b in zip(words[1::4], words[3::4], strict=True)]


def test_ids_total_exactly_once_and_alerts_arrive_at_least_once(tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(MosquittoServer(tmp_path / "broker"))
        client, web, mailbox, listener = map(
            stack.enter_context, (broker.client(), web_server(), mail_server(), line_listener())
        )
        (port,) = free_ports(1)
        ports = {"port": port, "listener": listener.port, "web": web.port, "mail": mailbox.port}
        (tmp_path / "views.sql").write_text(SQL)
        (tmp_path / "postline.toml").write_text(SETTINGS.format(broker=broker.url, **ports))
        client.subscribe("alerts")

        def count(view):
            return daemon.rows(f"/v1/views/{view}")[0]["events"]

        acknowledged = 0
        for run in range(KILLS):
            ids = range(run * IDS // KILLS + 1, (run + 1) * IDS // KILLS + 1)
            with Daemon(tmp_path) as daemon:
                until(lambda run=run: daemon.log.read_text().count(" is connected.") >= 6 * (run + 1))
                assert count("line_total") >= acknowledged
                client.publish("payments", *payloads(ids[:5000]))
                until(lambda ids=ids: count("total") >= ids[0])
                sender = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
                sender.sendall(b'{"_acknowledge": true}\n' + lines_of(range(acknowledged, (run + 1) * LINES_A_RUN)))
                client.publish("payments", *payloads(ids[5000:15000]))
                with sender.makefile() as answers:
                    acknowledged += json.loads(answers.readline())["lines"]
            client.publish("payments", *payloads(ids[15000:]))

        with Daemon(tmp_path) as daemon:
            until(lambda: count("total") >= IDS)
            (total,) = daemon.rows("/v1/views/total")
            assert (total["events"], int(total["ids"])) == (IDS, IDS * (IDS + 1) // 2)
            assert count("line_total") >= acknowledged > 0
            assert daemon.rows("/v1/rejects") == []

            expected = [{"id": n * ALERT_EVERY, "_sequence": n} for n in range(1, IDS // ALERT_EVERY + 1)]
            published = [json.loads(client.next().payload)]
            while published[-1] != expected[-1]:
                published.append(json.loads(client.next().payload))
            received = {
                "mqtt": lambda: published,
                "tcp": lambda: listener.taken,
                "webhook": lambda: [body for _, _, body in web.taken],
                "smtp": lambda: mailed(mailbox),
            }
            for name, records in received.items():
                until(lambda records=records: expected[-1] in records())
                assert [dict(each) for each in dict.fromkeys(tuple(each.items()) for each in records())] == expected
                assert len(records()) <= len(expected) + KILLS * {"webhook": 1, "smtp": 5}.get(name, 40), name
            assert len({headers["Idempotency-Key"] for _, headers, _ in web.taken}) == len(expected)

            rows = {f"unfinished/{lane}": b'{"lane":%d,"events":9999}' % lane for lane in range(3)}
            with broker.client() as reader:
                until(lambda: reader.retained("unfinished/#") == rows)
