"""The service between a real Kafka and a real Redis, killed on the way. `python -m tests.soak` runs the full size."""

import signal

import redis

from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique
from tests.soak import is_delivered, soak, states, status


def test_the_bank_is_posted_exactly_once_across_kills(tmp_path, kafka, redis_server):
    assert soak(tmp_path, kafka.address, redis_server.url, events=300_000, kills=3, seed=1) == []


def test_a_row_deleted_while_its_sinks_are_down_leaves_them_after_a_snapshot_and_a_kill(tmp_path, kafka, redis_server):
    client, store = KafkaClient(kafka.address), redis.Redis.from_url(redis_server.url)
    changes, topic = client.create(unique("changes")), client.create(unique("limits"), 2)
    (tmp_path / "views.sql").write_text("CREATE WINDOW limits (account TEXT PRIMARY KEY, amount BIGINT);")
    (tmp_path / "postline.toml").write_text(f"""
        [adapters.bus]
        type = "kafka"
        brokers = "{kafka.address}"
        inputs.limits = {{ topic = "{changes}" }}
        outputs.limits = {{ topic = "{topic}" }}

        [adapters.live]
        type = "redis"
        url = "{redis_server.url}"
        outputs.limits = {{}}
    """)

    def accounts_shown():
        in_kafka = {message.key(): message.value() for message in client.read(topic)}
        in_redis = (key.removeprefix(b"postline:limits:") for key in store.keys("postline:limits:*"))
        return sorted(key for key, value in in_kafka.items() if value is not None), sorted(in_redis)

    with Daemon(tmp_path) as daemon:
        client.write(changes, [b'{"account": "gone", "amount": 1}', b'{"account": "kept", "amount": 2}'])
        eventually(lambda: accounts_shown() == ([b"gone", b"kept"],) * 2)
        store.save()  # So that Redis comes back with the row.
        redis_server.stop()
        kafka.kill()
        try:
            eventually(lambda: states(daemon) == {"down"})
            assert daemon.post("limits", {"account": "gone", "_op": "delete"})["posted"] == 1
            deleted_at = status(daemon)["commit"]
            assert daemon.stop(signal.SIGTERM) == 0
            with Daemon(tmp_path) as restarted:
                assert status(restarted)["snapshot_commit"] >= deleted_at
                restarted.post("limits", {"account": "late", "amount": 3})
        finally:
            kafka.start()
    redis_server.start()
    assert accounts_shown() == ([b"gone", b"kept"],) * 2
    with Daemon(tmp_path) as daemon:
        eventually(lambda: is_delivered(daemon) and accounts_shown() == ([b"kept", b"late"],) * 2)
        assert status(daemon)["inputs"]["limits"]["posted"] == 4
