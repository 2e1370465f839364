"""HTTP in, the Python client and subscriptions. The API needs the commit loop, so ours is always the whole service."""

import asyncio
from contextlib import asynccontextmanager, closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
from aiohttp import ClientSession, web

from benchmarks.ways.harness import JOURNAL, PAYMENTS, Case, Payment
from benchmarks.ways.rigs import serving
from postline.daemon.client import Client
from postline.daemon.http.access import Gate, Right, Route
from postline.daemon.http.address import Address
from postline.daemon.http.api import Api
from postline.daemon.http.server import Listener, listening

_ADDRESS = Address("127.0.0.1", 0)
_POST, _CHANGES = "/v1/inputs/payments", "/v1/changes/journal"
_WINDOW = PAYMENTS.replace("STREAM", "WINDOW")
_LINES, _LIST = msgspec.json.Decoder(Payment), msgspec.json.Decoder(list[Payment])


def _listening(routes):
    return listening(routes, Listener(_ADDRESS, Gate(_ADDRESS, {})))


@asynccontextmanager
async def _service(trial, sql=PAYMENTS):
    trial.in_service = True
    async with serving(trial, sql=sql) as rig:
        api = Api(rig.program, rig._service.loop.executors.background, show_local=False)
        api.service = rig._service
        async with _listening(api.routes()) as url:
            yield rig, url


def _connection(url):
    return closing(HTTPConnection(urlsplit(url).netloc))


async def _send_batches(trial, url):
    async with ClientSession(url) as session:
        for batch in trial.batches():
            lines = batch.json_lines()
            with trial.timed():
                async with session.post(_POST, data=lines, raise_for_status=True) as response:
                    await response.read()


async def http_in(trial):
    async with _service(trial) as (_, url):
        await _send_batches(trial, url)


async def plain_http_in(trial):
    async def take(request):
        payments = _LINES.decode_lines(body := await request.read())
        trial.sync(body)
        return web.json_response({"posted": len(payments)})

    async with _listening([Route("POST", _POST, Right.POST, take)]) as url:
        await _send_batches(trial, url)


async def _post_records(trial, post):
    def run():
        for batch in trial.batches():
            records = list(map(msgspec.structs.asdict, batch.payments))
            with trial.timed():
                post(records)

    await asyncio.to_thread(run)


async def client_post(trial):
    async with _service(trial) as (_, url):
        with Client(url) as client:
            await _post_records(trial, partial(client.post, "payments"))


async def plain_client_post(trial):
    def post(records):
        connection.request("POST", _POST, msgspec.json.Encoder().encode_lines(records))
        msgspec.json.decode(connection.getresponse().read())

    async with _service(trial) as (_, url):
        with _connection(url) as connection:
            await _post_records(trial, post)


async def _read_window(trial, url, read):
    """The window holds the first batch, which is read once for each."""
    for batch in trial.batches():
        if trial.events == trial.size:
            await asyncio.to_thread(Client(url).post, "payments", batch.json_lines())
        with trial.timed():
            if len(await asyncio.to_thread(read)) != trial.size:
                raise SystemExit("A read lacks rows.")
    trial.events = trial.size


async def client_read(trial):
    async with _service(trial, _WINDOW) as (_, url):
        with Client(url) as client:
            await _read_window(trial, url, partial(client.read, "payments"))


async def plain_client_read(trial):
    def read():
        connection.request("GET", "/v1/views/payments")
        return _LINES.decode_lines(connection.getresponse().read())

    async with _service(trial, _WINDOW) as (_, url):
        with _connection(url) as connection:
            await _read_window(trial, url, read)


async def _follow(trial, url, outbound):
    """From a decoded batch, through a sync, until a subscriber has its records as Payments."""
    async with ClientSession(url, read_bufsize=64 << 20) as session, session.get(_CHANGES) as response:
        for batch in trial.batches():
            deliver, received = outbound(batch), 0
            with trial.timed():
                delivering = asyncio.create_task(deliver())
                while received < trial.size:
                    if (line := await response.content.readline()).startswith(b"data: ["):
                        received += len(_LIST.decode(line.removeprefix(b"data: ")))
                await delivering


async def subscribe(trial):
    async with _service(trial, JOURNAL) as (rig, url):
        await _follow(trial, url, rig.outbound)


async def plain_subscribe(trial):
    response, is_over = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), asyncio.Event()

    async def stream(request):
        await response.prepare(request)
        await is_over.wait()
        return response

    async def deliver(payments):
        trial.sync(data := msgspec.json.encode(payments))
        await response.write(b"event: rows\ndata: %b\n\n" % data)

    async with _listening([Route("GET", _CHANGES, Right.READ, stream)]) as url:
        await _follow(trial, url, lambda batch: partial(deliver, batch.payments))
        is_over.set()


CASES = [
    Case("http in", http_in, plain_http_in, with_bad_records=True),
    Case("client post", client_post, plain_client_post),
    Case("client read", client_read, plain_client_read),
    Case("subscribe", subscribe, plain_subscribe),
]
