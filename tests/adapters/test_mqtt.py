"""The MQTT adapter against Mosquitto."""

import asyncio
import json
from urllib.parse import unquote

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from postline.adapters.contract import Halted, Place, SettingsError, Unavailable, WindowChange
from postline.adapters.mqtt import session
from postline.adapters.mqtt.topics import levels_of, overlap
from tests.adapters.messaging import adapter, alerts, connected, gather, ids, in_uvloop, notes, tls
from tests.servers.mosquitto import MosquittoServer

PAYMENTS = {"payments": {"topic": "open/payments/+"}}


@pytest.fixture
def broker(tmp_path):
    with MosquittoServer(tmp_path / "broker") as server:
        yield server


@pytest.fixture
def client(broker):
    with broker.client() as client:
        yield client


def events(*numbers):
    return [json.dumps({"id": number}) for number in numbers]


async def waiting(source, progress, *, streams=True):
    """Commit what waits, as the service does."""
    arrivals = []

    def commit(arrival):
        arrivals.append(arrival)
        progress.update(arrival.progress)
        if arrival.on_durable:
            arrival.on_durable()

    async with connected(source, progress):
        async for arrival in source.read_waiting(streams=False):
            commit(arrival)
        following = source.follow()
        while streams and await has_more(source._session):
            commit(await anext(following))
    return arrivals


async def has_more(session):
    await session.catch_up()
    return any(message.qos for message in session.inbox)


async def batch(broker, inputs, **settings):
    source = adapter("mqtt", url=broker.url, inputs=inputs, **settings).source
    async with connected(source, {}):
        return [arrival async for arrival in source.read_waiting(streams=True)]


async def subscribed(broker, inputs=PAYMENTS):
    source, progress = adapter("mqtt", url=broker.url, inputs=inputs).source, {}
    await waiting(source, progress, streams=False)
    return source, progress


@in_uvloop
async def test_only_what_is_committed_is_acknowledged_and_the_window_is_wide(broker, client):
    source, progress = await subscribed(broker)
    async with connected(source, progress):
        arrivals = source.follow()
        client.publish("open/payments/a", *events(*range(10)), b"", b"not json")
        first = await gather(arrivals, 11)
        client.publish("open/payments/b", *events(*range(10, 300)))
        assert ids(await gather(arrivals, 290)) == list(range(10, 300))
        for acknowledge in filter(None, (arrival.on_durable for arrival in first)):
            acknowledge()
    part = first[-1].parts["payments"]
    bad = part.decoded.refusals["row"].combine_chunks()
    assert (part.originals(bad).to_pylist(), part.positions(bad).to_pylist()) == ([b"not json"], ["open/payments/a"])
    restarted = adapter("mqtt", url=broker.url, inputs=PAYMENTS).source
    assert ids(await waiting(restarted, progress)) == list(range(10, 300))
    assert ids(await waiting(restarted, progress)) == []


@in_uvloop
async def test_a_backlog_larger_than_the_inbox_and_the_window_is_read_whole(broker, client, monkeypatch):
    monkeypatch.setattr(session, "INBOX_BYTES_MAX", 20 << 10)
    monkeypatch.setattr(session, "RECEIVE_WINDOW", 50)
    source, progress = await subscribed(broker, {"accounts": {"topic": "accounts"}})
    client.publish("accounts", *events(*range(300)))
    arrivals = await waiting(source, progress, streams=False)
    assert ids(arrivals, "accounts") == list(range(300))
    assert max(len(each.events) for each in arrivals) <= 21


@in_uvloop
async def test_a_retained_message_is_taken_once(broker, client):
    client.publish("open/payments/a", *events(1), retain=True)
    source, progress = adapter("mqtt", url=broker.url, inputs=PAYMENTS).source, {}
    assert [ids(await waiting(source, progress)) for _ in range(2)] == [[1], []]
    for _ in range(2):
        new_log = adapter("mqtt", url=broker.url, inputs=PAYMENTS, client_id="named").source
        assert ids(await waiting(new_log, {})) == [1]


@in_uvloop
async def test_a_batch_reads_all_that_waits_or_fails_and_leaves_it_there(broker, client, monkeypatch):
    monkeypatch.setattr(session, "INBOX_BYTES_MAX", 20 << 10)
    client.publish("accounts", *events(1), retain=True)
    assert ids(await batch(broker, {"accounts": {"topic": "accounts"}}), "accounts") == [1]
    with pytest.raises(Halted, match="client_id"):
        await batch(broker, PAYMENTS)
    assert ids(await batch(broker, PAYMENTS, client_id="named")) == []
    client.publish("open/payments/a", *events(*range(100)))
    for _ in range(2):
        assert ids(await batch(broker, PAYMENTS, client_id="named")) == list(range(100))
    monkeypatch.setattr(session, "RECEIVE_WINDOW", 50)
    with pytest.raises(Halted, match="only the service"):
        await batch(broker, PAYMENTS, client_id="named")


@in_uvloop
async def test_inputs_keep_the_brokers_order_and_windows_that_lead_are_read_first(broker, client):
    source, progress = await subscribed(broker, PAYMENTS | {"accounts": {"topic": "accounts"}})
    client.publish("accounts", *events(1))
    for topic in ("open/payments/a", "accounts", "open/payments/a"):
        client.publish(topic, "\n".join(events(2, 3)))
    leading = await waiting(source, progress, streams=False)
    assert (ids(leading, "accounts"), ids(leading)) == ([1], [])
    (rest,) = [each for each in await waiting(source, progress) if each.parts]
    assert (list(rest.parts), rest.order.to_pylist()) == (["payments", "accounts"], [0, 0, 1, 1, 0, 0])


@in_uvloop
async def test_a_topic_that_is_no_longer_read_is_unsubscribed(broker, client):
    _, progress = await subscribed(broker)
    await waiting(adapter("mqtt", url=broker.url, inputs={"payments": {"topic": "new"}}).source, progress)
    client.publish("open/payments/a", *events(1))
    assert ids(await waiting(adapter("mqtt", url=broker.url, inputs=PAYMENTS).source, progress)) == []


@in_uvloop
async def test_a_lost_session_is_reported_once(broker):
    source, progress = await subscribed(broker)
    async with connected(source, progress):
        broker.kill()
        with pytest.raises(Unavailable, match="ended the connection"):
            await gather(source.follow(), 1)
    with pytest.raises(Unavailable, match="refused"):
        await waiting(source, progress)
    broker.start()
    with pytest.raises(Unavailable, match="lost the session"):
        await waiting(source, progress)
    with broker.client() as client:
        client.publish("open/payments/a", *events(7))
    assert ids(await waiting(source, progress)) == [7]


@in_uvloop
async def test_what_the_broker_drops_is_warned_of(tmp_path, caplog):
    with MosquittoServer(tmp_path, "max_queued_messages 5", "sys_interval 1") as broker, broker.client() as client:
        source, progress = await subscribed(broker, {"accounts": {"topic": "open/payments/a"}})
        while not any(key.startswith("drops") for key in progress):
            await asyncio.sleep(0.1)
            await waiting(source, progress)
        client.publish("open/payments/a", *events(*range(8)))
        assert ids(await waiting(source, progress), "accounts") == list(range(5))
        while "has dropped 3 messages" not in caplog.text:
            await asyncio.sleep(0.1)
            await waiting(source, progress)


@in_uvloop
async def test_a_broker_without_qos_1_halts(tmp_path):
    with MosquittoServer(tmp_path) as broker:
        broker.kill()
        with (tmp_path / "mosquitto.conf").open("a") as configuration:
            configuration.write("max_qos 0\n")
        broker.start()
        with pytest.raises(Halted, match="only QoS 0"):
            await subscribed(broker)


@in_uvloop
async def test_passwords_certificates_and_refused_messages(tmp_path, certificates):
    with MosquittoServer(tmp_path, login=("me", "p@ss"), certificates=certificates) as broker:
        url = f"mqtts://me:p%40ss@localhost:{broker.guarded_port}"
        sound = {"url": url, "tls": tls(certificates), "inputs": PAYMENTS}
        for wrong, words in [
            ({"password": "guess"}, "Not authorized"),
            ({"tls": tls(certificates, "certificate", "key")}, "certificate verify failed"),
        ]:
            with pytest.raises(Unavailable, match=words):
                await waiting(adapter("mqtt", **sound | wrong).source, {})
        source, progress = adapter("mqtt", **sound).source, {}
        await waiting(source, progress)
        sound.pop("inputs")
        sink = adapter("mqtt", **sound, outputs={"alerts": {"topic": "open/payments/a", "records_max": 5000}}).sink
        async with connected(sink, tmp_path):
            await sink.send("alerts", alerts(*range(12_000)))
        assert ids(await waiting(source, progress)) == list(range(12_000))
        sink = adapter("mqtt", **sound, outputs={"notes": {"topic": "closed"}}).sink
        async with connected(sink, tmp_path):
            with pytest.raises(Unavailable, match="refused a message: Not authorized"):
                await sink.publish({"notes": 1}, [notes({"a": 1})])


@in_uvloop
async def test_rows_are_retained_deleted_and_refilled_after_the_broker_loses_them(broker, tmp_path):
    sink = adapter("mqtt", url=broker.url, outputs={"notes": {"topic": "n"}, "total": {"topic": "t"}}).sink
    totals = pa.table({"n": pa.array([1], pa.int64())})
    keys = ["a/b", "#", "+\n\uffff", "", None, "é:%", "long" * 20_000]
    async with connected(sink, tmp_path):
        changes = [notes(dict.fromkeys(keys, 1)), WindowChange("total", pa.table({}), totals, True)]
        await sink.publish({"notes": 1, "total": 1}, changes)
        with broker.client() as client:
            rows = client.retained("n/+")
            assert {json.loads(row)["note"] for row in rows.values()} == set(keys)
            assert (rows["n/a%2Fb"], client.retained("t")) == (b'{"note":"a/b","n":1}', {"t": b'{"n":1}'})
            changes = [notes({"#": 2}, deleted=keys), WindowChange("total", pa.table({}), totals[:0], True)]
            await sink.publish({"notes": 2, "total": 2}, changes)
            assert client.retained("#") == {"n/%23": b'{"note":"#","n":2}'}
    async with connected(sink, tmp_path) as places:
        assert places["notes"] == Place(2)
    broker.kill()
    broker.start()
    for _ in range(2):
        async with connected(sink, tmp_path) as places:
            assert places["notes"] == Place(2, partial=True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"inputs": {"clicks": {"topic": "t"}}}, "no PRIMARY KEY"),
        ({"inputs": {"holds": {"topic": "t"}}}, r"changes\(holds\)"),
        ({"inputs": {"payments": {"topic": "$share/g/t"}}}, "shared subscription"),
        ({"inputs": {"payments": {"topic": "a/#/b"}}}, "whole level"),
        ({"inputs": {"payments": {"topic": "a/+"}, "accounts": {"topic": "+/b"}}}, "would mix"),
        ({"inputs": {"payments": {"topic": "a/b"}}, "outputs": {"notes": {"topic": "a"}}}, "posted again"),
        ({"outputs": {"alerts": {"topic": "a/+"}}}, "cannot hold"),
        ({"outputs": {"notes": {"topic": "a", "records_max": 2}}}, "Only a stream"),
        ({"inputs": PAYMENTS, "url": "mqtt://me:hunter/2@host"}, "^This must be mqtt://(?!.*hunter)"),
        ({}, "does nothing"),
    ],
)
def test_faulty_settings(settings, words):
    with pytest.raises(SettingsError, match=words):
        adapter("mqtt", **{"url": "mqtt://localhost"} | settings)


LEVELS = st.lists(st.sampled_from(["a", "b", "", "$s"]), min_size=1, max_size=3)


@given(LEVELS, st.lists(st.sampled_from(["a", "b", "", "$s", "+"]), min_size=1, max_size=3), st.booleans())
def test_topics_match_as_in_paho(topic, levels, is_open):
    topic, wanted = "/".join(topic), "/".join([*levels, "#"] if is_open else levels)
    assert overlap(wanted, topic) == overlap(topic, wanted) == topic_matches_sub(wanted, topic)


@given(st.lists(st.text("a/+#%:$ \0\n\x85é\uffff😀"), min_size=1, max_size=3))
def test_a_keys_values_are_a_level_each(values):
    levels = levels_of(":".join(value.replace("%", "%25").replace(":", "%3A") for value in values).encode())
    assert levels.isprintable() and not {"+", "#"} & set(levels)
    assert [unquote(level) for level in levels.split("/")] == values
