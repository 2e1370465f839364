"""JSON Lines over TCP, on loopback ports."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.tcp import senders, source
from postline.adapters.tcp.senders import Port, Sender
from tests.adapters.messaging import adapter, alerts, connected, gather, ids, in_uvloop, tls
from tests.servers.server import free_ports

TOKEN = "sixteen-letters!"


@asynccontextmanager
async def listening(**settings):
    """Gives the port, and the arrivals so far, each committed at once."""
    (port,), taken = free_ports(1), []
    listener = adapter("tcp", inputs={"payments": {"port": port} | settings}).source

    async def commit():
        async for arrival in listener.follow():
            taken.append(arrival)
            arrival.on_durable()

    async with connected(listener, {}), asyncio.TaskGroup() as tasks:
        committing = tasks.create_task(commit())
        yield port, taken
        committing.cancel()


async def say(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    writer.write_eof()
    answers = await reader.read()
    writer.close()
    return [json.loads(line) for line in answers.splitlines()]


@in_uvloop
async def test_lines_are_acknowledged_only_once_durable():
    (port,) = free_ports(1)
    listener = adapter("tcp", inputs={"payments": {"port": port}}).source
    async with connected(listener, {}):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        arrivals = listener.follow()
        writer.write(b'{"_acknowledge": true}\n{"id": 1}\n\n{"id"')
        (first,) = await gather(arrivals, 1)
        writer.write(b': 2}\n{"id": "x"}\n')
        rest = await gather(arrivals, 2)
        first.on_durable()
        assert await reader.readline() == b'{"lines":2}\n'
    assert await reader.read() == b""
    writer.close()
    part = rest[-1].parts["payments"]
    assert part.positions(part.decoded.refusals["row"].combine_chunks())[0].as_py().endswith(" line 4")


@in_uvloop
async def test_a_sender_that_never_reads_loses_nothing():
    async with listening() as (port, taken):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.transport.pause_reading()
        writer.write(b"".join(b'{"id": %d, "note": "%b"}\n' % (n, b"x" * 1000) for n in range(10_000))[:-1])
        writer.close()
        while len(ids(taken)) < 10_000:
            await asyncio.sleep(0.01)
        assert ids(taken) == list(range(10_000))


@in_uvloop
async def test_a_browser_and_an_endless_line_are_refused(monkeypatch):
    monkeypatch.setattr(senders, "RECORD_BYTES_MAX", 1 << 20)
    async with listening() as (port, taken):
        (answer,) = await say(port, b'POST / HTTP/1.1\r\nContent-Type: text/plain\r\n\r\n\n{"id": 1}\n')
        assert "must be an object" in answer["error"]
        (answer,) = await say(port, b'\xef\xbb\xbf{"id": 2}\r\n{"note": "' + b"x" * (2 << 20) + b'"}\n{"id": 3}\n')
        assert answer == {"lines": 1, "error": "A line is longer than the limit of 1 MiB."}
        assert await say(port, b'\n{"id": 4}') == [{"lines": 2}]
        assert ids(taken) == [2, 4]


@in_uvloop
async def test_a_token_is_demanded_promptly_and_connections_are_limited(monkeypatch):
    async with listening(token=TOKEN) as (port, taken):
        for first in (b"", b'{"_token": "wrong"}\n', b'{"_token": 5}\n', b"x" * 9000):
            assert "_token" in (await say(port, first + b'{"id": 1}\n'))[0]["error"]
        assert await say(port, b'{"_token": "%b"}\n{"id": 2}\n' % TOKEN.encode()) == [{"lines": 1}]
        monkeypatch.setattr(senders, "GREETING_SECONDS_MAX", 0)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        assert b"_token" in await reader.readline()
        writer.close()
    assert ids(taken) == [2]
    monkeypatch.setattr(source, "SENDERS_MAX", 0)
    async with listening() as (port, taken):
        assert "limit of 0 connections" in (await say(port, b'{"id": 1}\n'))[0]["error"]


@in_uvloop
async def test_a_sink_feeds_a_source_over_tls_only_with_its_certificate_and_token(tmp_path, certificates):
    async with listening(tls=tls(certificates), token=TOKEN) as (port, taken):

        async def deliver(**changes):
            output = {"address": f"localhost:{port}", "acknowledged": True, "token": TOKEN, "tls": tls(certificates)}
            sink = adapter("tcp", outputs={"alerts": output | changes}).sink
            async with connected(sink, tmp_path):
                await sink.send("alerts", alerts(1, 2, 3))

        for wrong in ({"tls": tls(certificates, "ca")}, {"tls": tls(certificates, "certificate", "key")}):
            with pytest.raises(Unavailable):
                await deliver(**wrong)
        with pytest.raises(Unavailable, match="refused"):
            await deliver(token="wrong")
        await deliver()
        assert ids(taken) == [1, 2, 3]


@in_uvloop
async def test_a_plain_listener_gets_only_the_records(tmp_path):
    heard = asyncio.Queue()

    async def serve(reader, writer):
        heard.put_nowait(await reader.readline())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        output = {"address": f"127.0.0.1:{server.sockets[0].getsockname()[1]}", "acknowledged": False}
        sink = adapter("tcp", outputs={"alerts": output}).sink
        async with connected(sink, tmp_path):
            await sink.send("alerts", alerts(7))
            assert await heard.get() == b'{"id":7,"note":"x","_sequence":1}\n'
            with pytest.raises(Unavailable, match="closed the connection"):
                while True:
                    await asyncio.sleep(0.005)
                    await sink.probe()


@in_uvloop
async def test_a_batch_ends_when_its_sender_does():
    (port,) = free_ports(1)
    listener = adapter("tcp", inputs={"payments": {"port": port}}).source
    async with connected(listener, {}):
        saying = asyncio.create_task(say(port, b'{"id": 1}\n{"id": 2}'))
        taken = [arrival async for arrival in listener.read_waiting(streams=True)]
        assert (ids(taken), await saying) == ([1, 2], [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"inputs": {"payments": {"port": 7000, "host": "0.0.0.0"}}}, "Anyone who can reach"),
        ({"inputs": {"payments": {"port": 7000, "host": ""}}}, "Anyone who can reach"),
        ({"inputs": {"payments": {"port": 7000, "token": ""}}}, "length >= 16"),
        ({"inputs": {"payments": {"port": 7000}, "accounts": {"port": 7000}}}, "Another input"),
        ({"inputs": {"payments": {"port": 7000, "format": "msgpack"}}}, "lines of JSON"),
        ({"outputs": {"alerts": {"address": "localhost", "acknowledged": True}}}, "HOST:PORT"),
        ({"outputs": {"alerts": {"address": "localhost:1"}}}, "acknowledged is missing"),
        ({"outputs": {"alerts": {"address": "localhost:1", "acknowledged": False, "token": TOKEN}}}, "must be true"),
    ],
)
def test_faulty_settings(settings, words):
    with pytest.raises(SettingsError, match=words):
        adapter("tcp", **settings)


class Transport:
    def get_extra_info(self, _):
        return None

    def is_closing(self):
        return True


@given(st.lists(st.sampled_from([b'{"id": 1}\n', b"\r\n", b"{}\n"]), max_size=6), st.booleans(), st.data())
def test_lines_are_the_same_however_they_are_cut(lines, greets, data):
    body = b'{"id": 0}\n' + b"".join(lines)
    rest, taken = b'{"_acknowledge": true}\n' * greets + body + b'{"half', b""
    sender = Sender(Port(None, "", 0, None, None), lambda _: None)
    sender.connection_made(Transport())
    while rest:
        size = data.draw(st.integers(1, len(rest)))
        sender.data_received(rest[:size])
        rest = rest[size:]
        if data.draw(st.booleans()):
            taken += sender.take()[0]
    last, _, count = sender.take()
    assert (taken + last, count) == (body, len(lines) + 1)
