"""MQTT and TCP in and out, webhooks and mail. A batch is one payload, request or message, unless the name says not."""

import asyncio
import socket
from contextlib import asynccontextmanager
from email.mime.text import MIMEText
from functools import partial

import aiohttp
import aiomqtt
import aiosmtplib
import msgspec
from aiohttp import web
from aiosmtpd.smtp import SMTP

from benchmarks.ways.harness import BALANCES, JOURNAL, Case, Payment
from benchmarks.ways.rigs import serving
from tests.servers.mosquitto import MosquittoServer
from tests.servers.server import free_ports

HOST = "127.0.0.1"
_decoder, _encoder = msgspec.json.Decoder(Payment), msgspec.json.Encoder()
_SINGLES_MAX = 2000  # Where each record is a message, a large batch is cut to this, or a trial would take minutes.


def _client(broker):
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    return aiomqtt.Client(HOST, broker.port, protocol=aiomqtt.ProtocolVersion.V5, socket_options=options)


async def _feed(trial, send, taken):
    for batch in trial.batches():
        lines = batch.json_lines()
        with trial.timed():
            await asyncio.gather(send(lines), taken())


async def _deliver_all(trial, settings, sql=JOURNAL):
    async with serving(trial, settings, sql=sql) as rig:
        for batch in trial.batches():
            deliver = rig.outbound(batch)
            with trial.timed():
                await deliver()


async def _send_all(trial, send, encode=_encoder.encode_lines):
    for batch in trial.batches():
        payments = batch.payments
        with trial.timed():
            trial.sync(body := encode(payments))
            await send(body)


async def mqtt_in(trial):
    with MosquittoServer(trial.folder) as broker:
        settings = {"type": "mqtt", "url": broker.url, "inputs": {"payments": {"topic": "payments"}}}
        async with serving(trial, settings) as rig, _client(broker) as sender:
            await _feed(trial, partial(sender.publish, "payments", qos=1), rig.committed)


async def plain_mqtt_in(trial):
    with MosquittoServer(trial.folder) as broker:
        async with _client(broker) as reader, _client(broker) as sender:
            await reader.subscribe("payments", qos=1)

            async def take():
                payload = (await anext(reader.messages)).payload
                _decoder.decode_lines(payload)
                trial.sync(payload)

            await _feed(trial, partial(sender.publish, "payments", qos=1), take)


async def mqtt_out(trial):
    with MosquittoServer(trial.folder) as broker:
        outputs = {"journal": {"topic": "journal", "records_max": trial.size}}
        await _deliver_all(trial, {"type": "mqtt", "url": broker.url, "outputs": outputs})


async def plain_mqtt_out(trial):
    with MosquittoServer(trial.folder) as broker:
        async with _client(broker) as client:
            await _send_all(trial, partial(client.publish, "journal", qos=1))


async def mqtt_rows_out(trial):
    trial.size = min(trial.size, _SINGLES_MAX)
    with MosquittoServer(trial.folder) as broker:
        settings = {"type": "mqtt", "url": broker.url, "outputs": {"balances": {"topic": "balances"}}}
        await _deliver_all(trial, settings, BALANCES)


async def plain_mqtt_rows_out(trial):
    trial.size = min(trial.size, _SINGLES_MAX)
    with MosquittoServer(trial.folder) as broker:
        async with _client(broker) as client:
            for batch in trial.batches():
                payments = batch.payments
                with trial.timed():
                    rows = [(p.account, _encoder.encode({"account": p.account, "balance": p.amount})) for p in payments]
                    trial.sync(b"".join(row for _, row in rows))
                    for first in range(0, len(rows), 10):  # aiomqtt slows down, and warns, with more under way.
                        some = rows[first : first + 10]
                        await asyncio.gather(*(client.publish(f"balances/{key}", row, 1, True) for key, row in some))


@asynccontextmanager
async def _connected(port):
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        yield reader, writer
    finally:
        writer.close()
        await writer.wait_closed()


@asynccontextmanager
async def _line_listener(take):
    """Calls `take` with whole lines, and then acknowledges them."""

    async def serve(reader, writer):
        await reader.readline()  # The greeting.
        rest, count = b"", 0
        while data := await reader.read(4 << 20):
            lines, end, rest = (rest + data).rpartition(b"\n")
            if end:
                take(lines)
                count += lines.count(b"\n") + 1
                writer.write(b'{"lines":%d}\n' % count)
        writer.close()

    async with await asyncio.start_server(serve, HOST, 0, limit=4 << 20) as server:
        yield server.sockets[0].getsockname()[1]


@asynccontextmanager
async def _line_sender(trial, port):
    async with _connected(port) as (reader, writer):
        writer.write(b'{"_acknowledge":true}\n')

        async def send(lines):
            writer.write(lines)
            while msgspec.json.decode(await reader.readline())["lines"] < trial.events:
                pass

        yield send


async def _send_lines(trial, port):
    async with _line_sender(trial, port) as send:
        await _feed(trial, send, partial(asyncio.sleep, 0))


async def tcp_in(trial):
    (port,) = free_ports(1)
    async with serving(trial, {"type": "tcp", "inputs": {"payments": {"port": port}}}):
        await _send_lines(trial, port)


async def plain_tcp_in(trial):
    async with _line_listener(lambda lines: (_decoder.decode_lines(lines), trial.sync(lines))) as port:
        await _send_lines(trial, port)


async def tcp_out(trial):
    async with _line_listener(len) as port:
        outputs = {"journal": {"address": f"{HOST}:{port}", "acknowledged": True}}
        await _deliver_all(trial, {"type": "tcp", "outputs": outputs})


async def plain_tcp_out(trial):
    async with _line_listener(len) as port, _line_sender(trial, port) as send:
        await _send_all(trial, send)


@asynccontextmanager
async def _web_server():
    async def answer(request):
        async for _ in request.content.iter_any():
            pass
        return web.Response(status=204)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    try:
        yield f"http://{HOST}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def webhook(trial):
    async with _web_server() as url:
        await _deliver_all(trial, {"type": "webhook", "outputs": {"journal": {"url": url, "records_max": trial.size}}})


async def plain_webhook(trial):
    async with _web_server() as url, aiohttp.ClientSession(raise_for_status=True) as session:

        async def send(body):
            async with session.post(url, data=aiohttp.BytesPayload(body)) as answer:
                await answer.read()

        await _send_all(trial, send, _encoder.encode)


@asynccontextmanager
async def _mail_server():
    serve = partial(SMTP, object(), hostname="localhost", data_size_limit=0)
    async with await asyncio.get_running_loop().create_server(serve, HOST, 0) as server:
        yield server.sockets[0].getsockname()[1]


async def smtp(trial):
    async with _mail_server() as port:
        outputs = {"journal": {"to": "desk@example.com", "records_max": trial.size}}
        settings = {"type": "smtp", "url": f"smtp://{HOST}:{port}", "from": "postline@example.com", "outputs": outputs}
        await _deliver_all(trial, settings)


async def plain_smtp(trial):
    def compose(payments):
        text = "\n".join(f"id: {p.id}\naccount: {p.account}\namount: {p.amount}\nat: {p.at}\n" for p in payments)
        message = MIMEText(text, "plain", "utf-8")
        message["Subject"], message["From"], message["To"] = "Journal", "postline@example.com", "desk@example.com"
        return message.as_bytes()

    async with _mail_server() as port, aiosmtplib.SMTP(hostname=HOST, port=port, start_tls=False) as client:
        await _send_all(trial, partial(client.sendmail, "postline@example.com", ["desk@example.com"]), compose)


CASES = [
    Case("mqtt in", mqtt_in, plain_mqtt_in, with_bad_records=True),
    Case("mqtt out", mqtt_out, plain_mqtt_out),
    Case(f"mqtt rows out (to {_SINGLES_MAX:,})", mqtt_rows_out, plain_mqtt_rows_out),
    Case("tcp in", tcp_in, plain_tcp_in, with_bad_records=True),
    Case("tcp out", tcp_out, plain_tcp_out),
    Case("webhook", webhook, plain_webhook),
    Case("smtp", smtp, plain_smtp),
]
