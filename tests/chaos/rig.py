"""A tiny program between Kafka, Redis and Mosquitto, each behind a proxy, and the audit of what they hold."""

import json
import signal
from collections import Counter
from contextlib import ExitStack, suppress

import redis

from tests.chaos.load import ACCOUNTS, Load, move
from tests.chaos.proxy import Proxy
from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import RedisServer
from tests.servers.mosquitto import MosquittoServer
from tests.soak import SECONDS_MAX, is_delivered, latest_rows, states, status

SQL = """
CREATE STREAM wires (id BIGINT NOT NULL, account TEXT NOT NULL, amount BIGINT NOT NULL);
CREATE STREAM taps (id BIGINT PRIMARY KEY, account TEXT NOT NULL, amount BIGINT NOT NULL);
CREATE LOCAL VIEW moves AS SELECT * FROM wires UNION ALL SELECT * FROM taps;
CREATE VIEW journal AS SELECT * FROM moves UNION ALL SELECT id, 'bank' AS account, -amount AS amount FROM moves;
CREATE VIEW balances AS SELECT account, SUM(amount) AS amount FROM journal GROUP BY account;
"""
FENCED_ADAPTERS = """
[adapters.Kafka]
type = "kafka"
brokers = "127.0.0.1:{Kafka}"
inputs.wires = {{ topic = "{wires}" }}
outputs.journal = {{ topic = "{journal}" }}
outputs.balances = {{ topic = "{balances}" }}

[adapters.Redis]
type = "redis"
url = "redis://127.0.0.1:{Redis}"
outputs.journal = {{}}
outputs.balances = {{}}
"""
_MQTT_ADAPTER = """
[adapters.Mosquitto]
type = "mqtt"
url = "mqtt://127.0.0.1:{Mosquitto}"
inputs.taps = {{ topic = "taps" }}
outputs.balances = {{ topic = "balances" }}
"""
_KEYS = [f"postline:balances:{account}" for account in (*ACCOUNTS, "bank")]


class Rig:
    def __init__(self, folder, kafka, random):
        self.folder, self.kafka, self.random, self.daemon = folder, kafka, random, None
        self.client = KafkaClient(kafka.address)
        self.topics = {
            name: self.client.create(unique(f"chaos-{name}"), 2) for name in ("wires", "journal", "balances")
        }
        self.redis = RedisServer(folder / "redis")
        keeping = "persistence true", f"persistence_location {folder}/mosquitto/", "max_queued_messages 1000000"
        self.mosquitto = MosquittoServer(folder / "mosquitto", *keeping)
        self.servers = {"Kafka": kafka, "Redis": self.redis, "Mosquitto": self.mosquitto}
        self.store = redis.Redis.from_url(self.redis.url, retry=None)

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.redis)
            stack.enter_context(self.mosquitto)
            self.proxies = {name: stack.enter_context(Proxy(server.port)) for name, server in self.servers.items()}
            self.program = self.write_program("program", FENCED_ADAPTERS + _MQTT_ADAPTER)
            self.load = stack.enter_context(Load(self))
            stack.callback(self.kill)
            self.start()
            eventually(lambda: states(self.daemon) == {"up"} and status(self.daemon)["commit"], SECONDS_MAX)
            self.load.resume()  # Only now, since a broker keeps nothing for a session that is yet to subscribe.
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure):
        return self._stack.__exit__(*failure)

    def write_program(self, name, adapters):
        (program := self.folder / name).mkdir(exist_ok=True)
        (program / "views.sql").write_text(SQL)
        ports = {name: proxy.port for name, proxy in self.proxies.items()}
        (program / "postline.toml").write_text(adapters.format(**ports, **self.topics))
        return program

    def start(self):
        self.daemon = Daemon(self.program).__enter__()

    def kill(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            daemon.__exit__()

    def restart(self):
        assert self.daemon.stop(signal.SIGTERM) == 0
        self.kill()
        self.start()

    def problem(self, sink, state, daemon=None):
        """Wait for a sink to be in this state, and give what the daemon says of it."""

        def found():
            sinks = status(daemon or self.daemon)["sinks"].items()
            return next(
                (each["problem"] for name, each in sinks if name.startswith(sink) and each["state"] == state), 0
            )

        return eventually(found, SECONDS_MAX)

    def await_posting(self):
        before = status(self.daemon)["commit"]
        eventually(lambda: status(self.daemon)["commit"] > before + 3, SECONDS_MAX)

    def balances(self, way):
        if way == "Redis":
            rows = filter(None, self.store.mget(_KEYS))
        elif way == "Kafka":
            rows = latest_rows(self.client.read(self.topics["balances"]))
        elif way == "MQTT":
            with self.mosquitto.client() as client:
                rows = client.retained("balances/#").values()
        else:
            code, body = daemon.request("/v1/views/balances") if (daemon := self.daemon) else (None, b"")
            rows = body.splitlines() if code == 200 else ()
        return {row["account"]: int(row["amount"]) for row in map(json.loads, rows)}

    def audit(self):
        """With no help, every sink must come to hold each move that was sent, once."""
        self.load.pause()
        lines, balances = Counter(), Counter()
        for each in map(move, self.load.sent):
            for account, amount in (each["account"], each["amount"]), ("bank", -each["amount"]):
                lines[each["id"], account, amount] += 1
                balances[account] += amount
        for way in "HTTP", "Redis", "Kafka", "MQTT":
            self._await(f"the balances in {way}", lambda way=way: self.balances(way) == balances)
        self._await("every adapter", lambda: states(self.daemon) == {"up"} and is_delivered(self.daemon))
        in_kafka = (json.loads(message.value()) for message in self.client.read(self.topics["journal"]))
        in_redis = (
            {k.decode(): v.decode() for k, v in row.items()} for _, row in self.store.xrange("postline:journal")
        )
        for way, rows in ("Kafka", in_kafka), ("Redis", in_redis):
            shown = Counter((int(row["id"]), row["account"], int(row["amount"])) for row in rows)
            lost, doubled = (lines - shown).total(), (shown - lines).total()
            assert (lost, doubled) == (0, 0), f"The journal in {way} lacks {lost} lines and has {doubled} too many."
        self.load.resume()

    def _await(self, what, condition):
        with suppress(AssertionError):
            return eventually(condition, SECONDS_MAX)
        raise AssertionError(
            f"It waited in vain for {what}: {status(self.daemon)}\n{self.daemon.log.read_text()[-3000:]}"
        )
