"""Each fault, and what the daemon must do or say meanwhile. The audit that follows shows that it resumed."""

import json
import shutil
import signal
import time
from functools import partial

from postline.adapters.kafka.settings import MARKER_TOPIC
from postline.adapters.kafka.wire import TRANSACTION_SECONDS_MAX
from tests.chaos.load import move
from tests.chaos.rig import FENCED_ADAPTERS
from tests.daemon.process import Daemon, postline
from tests.kafka_client import SECONDS_MAX, eventually, unique
from tests.soak import status


def kill_daemon(rig):
    rig.kill()
    rig.start()


def freeze_daemon(rig, seconds):
    rig.daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    rig.daemon.process.send_signal(signal.SIGCONT)


def restart_server(rig, name):
    """Mosquitto is stopped gently, or it would lose messages that it has acknowledged."""
    server = rig.servers[name]
    (server.stop if name == "Mosquitto" else server.kill)()
    try:
        rig.problem(name, "down")
        rig.await_posting()
    finally:
        server.start()


def cut_off(rig, name, how):
    setattr(rig.proxies[name], how, True)
    rig.problem(name, "down")
    rig.await_posting()
    setattr(rig.proxies[name], how, False)


def abort_transaction(rig):
    producer = rig.client.producer(transactional_id=unique(rig.topics["wires"]))
    producer.begin_transaction()
    records = [{"value": json.dumps(move(-number)), "partition": number % 2} for number in range(1, 21)]
    rig.client.write(rig.topics["wires"], records, producer)
    producer.abort_transaction(SECONDS_MAX)


def abort_last_write(rig):
    def has_read_all():
        return status(rig.daemon)["sources"]["Kafka"] == {
            "state": "up",
            "problem": None,
            "failures": 0,
            "lag": {"wires": 0},
        }

    rig.load.pause()
    abort_transaction(rig)
    kill_daemon(rig)
    eventually(has_read_all)


def flush_redis(rig):
    rig.store.flushall()


def fill_redis(rig):
    rig.store.config_set("maxmemory", 1)
    # It may first be down for the fault before this one.
    eventually(lambda: "Raise its maxmemory" in rig.problem("Redis", "down"), SECONDS_MAX)
    rig.await_posting()
    rig.store.config_set("maxmemory", 0)


def run_second_on_same_folder(rig):
    result = postline("run", rig.program, "--listen", "127.0.0.1:0")
    assert result.returncode == 1 and "Stop that one" in result.stderr


def run_second_with_own_log(rig):
    with Daemon(rig.write_program("second", FENCED_ADAPTERS)) as second:
        _expect_halts(rig, second)


def run_second_on_old_copy(rig):
    """The copy goes on while it cannot reach the sinks, until it has more commits than they have seen."""
    rig.kill()
    shutil.copytree(rig.program / "data", rig.write_program("copy", FENCED_ADAPTERS) / "data")
    rig.start()
    rig.audit()
    rig.kill()
    seen = json.loads(rig.store.get("postline:_meta"))["commit"]
    for proxy in rig.proxies.values():
        proxy.is_cut = True
    with Daemon(rig.folder / "copy") as copy:
        eventually(lambda: copy.post("taps", move(-1))["commit"] > seen + 100, 4 * SECONDS_MAX)
        for proxy in rig.proxies.values():
            proxy.is_cut = False
        _expect_halts(rig, copy)
    with Daemon(rig.folder / "copy") as copy:
        _expect_halts(rig, copy)
    rig.start()


def _expect_halts(rig, second):
    assert "Delete the topic" in rig.problem("Kafka", "halted", second)
    assert "another prefix" in rig.problem("Redis", "halted", second)
    assert second.request("/readyz")[0] == 503


def delete_marker_topic(rig):
    rig.client._admin.delete_topics([MARKER_TOPIC])[MARKER_TOPIC].result()
    assert "Delete the topic" in rig.problem("Kafka", "halted")
    rig.await_posting()
    for name in "journal", "balances":
        rig.client.delete(rig.topics[name])
    rig.restart()


_SERVERS = "Kafka", "Redis", "Mosquitto"
QUICK = {  # These leave the broker fit for others to share.
    "SIGSTOP": partial(freeze_daemon, seconds=0.3),
    **{f"{name} cut off": partial(cut_off, name=name, how="is_cut") for name in _SERVERS},
    **{f"{name} restarted": partial(restart_server, name=name) for name in _SERVERS[1:]},
    "Redis flushed": flush_redis,
    "Redis out of memory": fill_redis,
    "an aborted transaction": abort_transaction,
    "an aborted last write": abort_last_write,
}
ALL = QUICK | {
    "SIGKILL": kill_daemon,
    "SIGSTOP past every deadline": partial(freeze_daemon, seconds=TRANSACTION_SECONDS_MAX + 15),
    "Kafka restarted": partial(restart_server, name="Kafka"),
    **{f"{name} silent": partial(cut_off, name=name, how="is_silent") for name in _SERVERS},
    "a second daemon on the same folder": run_second_on_same_folder,
    "a second daemon with its own log": run_second_with_own_log,
    "a second daemon on an old copy": run_second_on_old_copy,
    "the marker topic deleted": delete_marker_topic,
}
