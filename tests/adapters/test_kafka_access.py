"""TLS and each of SASL's mechanisms, on a real broker."""

import asyncio
import json
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import asynccontextmanager

import pyarrow as pa
import pytest
import uvloop
from aiohttp import web
from aiohttp.test_utils import TestServer

from postline.adapters.contract import Unavailable, Writer
from postline.adapters.kafka import build, line
from postline.adapters.kafka.settings import read_settings
from postline.adapters.kafka.wire import Cluster
from postline.adapters.tls import Tls
from postline.views.sql import compile_program
from tests.kafka_client import unique
from tests.servers.kafka import PASSWORD, REALM, USER
from tests.servers.kerberos import KerberosServer

PROGRAM = compile_program(
    {"views.sql": "CREATE STREAM entries (id BIGINT); CREATE VIEW journal AS SELECT id FROM entries;"}
)


def round_trip(settings):
    """Publish a record, and read it back."""
    table = {"topic": unique("secured")}
    sink = build("bus", {**settings, "outputs": {"journal": table}}, PROGRAM).sink
    source = build("bus", {**settings, "inputs": {"entries": table}}, PROGRAM).source

    async def run():
        try:
            await sink.connect(Writer(unique("log"), 1, 1))
            await sink.send("journal", pa.table({"id": [7]}))
            await sink.publish({"journal": 1}, [])
            await source.connect({})
            arrivals = source.follow()
            while not (arrival := await anext(arrivals)).parts:
                pass
            await arrivals.aclose()
            return arrival.parts["entries"].decoded.records["id"].to_pylist()
        finally:
            await sink.close()
            await source.close()

    return uvloop.run(asyncio.wait_for(run(), 120))


def with_sasl(kafka, mechanism, **sasl):
    tls = {"ca": str(kafka.certificates.ca)}
    return {"brokers": kafka.sasl_address, "tls": tls, "sasl": {"mechanism": mechanism, **sasl}}


def token(seconds):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": USER, "iat": now - 7200, "exp": now + seconds}
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def test_tls_verifies_the_broker_and_shows_our_certificate(kafka, certificates):
    tls = {name: str(getattr(kafka.certificates, name)) for name in ("ca", "certificate", "key")}
    assert round_trip({"brokers": kafka.tls_address, "tls": tls}) == [7]
    with pytest.raises(Unavailable, match="certificate verify failed"):
        round_trip({"brokers": kafka.tls_address, "tls": tls | {"ca": str(certificates.ca)}})
    for lacking in ({"tls": {"ca": tls["ca"]}}, {}):
        with pytest.raises(Unavailable, match="Cannot reach Kafka"):
            round_trip({"brokers": kafka.tls_address, **lacking})


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_password_lets_us_in_and_a_wrong_one_is_not_shown(kafka, mechanism, caplog):
    assert round_trip(with_sasl(kafka, mechanism, username=USER, password=PASSWORD)) == [7]
    with pytest.raises(Unavailable, match=r"Cannot sign in.*Authentication failed") as refusal:
        round_trip(with_sasl(kafka, mechanism, username=USER, password="open-barley"))
    assert "barley" not in f"{refusal.value}{caplog.text}"


def test_a_token_is_read_from_its_file_for_each_connection(kafka, tmp_path):
    settings = with_sasl(kafka, "OAUTHBEARER", token_file=str(tmp_path / "token"))
    with pytest.raises(Unavailable, match="Cannot get a token"):
        round_trip(settings)
    for text, message in [(token(-3600), "refused the token.*invalid_token"), ("two words", "one bearer token")]:
        (tmp_path / "token").write_text(text)
        with pytest.raises(Unavailable, match=message) as refusal:
            round_trip(settings)
        assert text not in str(refusal.value)
    (tmp_path / "token").write_text(f"{token(3600)}\r\n")
    assert round_trip(settings) == [7]


@asynccontextmanager
async def issuing(certificates, forms):
    async def grant(request):
        if request.headers["Authorization"] != f"Basic {b64encode(b'postline:a%3Ab').decode()}":
            return web.json_response({"error": "invalid_client"}, status=401)
        forms.append(dict(await request.post()))
        return web.json_response({"access_token": token(3600), "token_type": "Bearer"})

    application = web.Application()
    application.router.add_post("/token", grant)
    server = TestServer(application)
    await server.start_server(ssl=Tls(None, certificates.certificate, certificates.key).server_context())
    try:
        yield str(server.make_url("/token"))
    finally:
        await server.close()


def test_a_token_is_granted_to_a_client_and_renewed_before_the_session_ends(kafka, certificates, tmp_path, monkeypatch):
    monkeypatch.setattr(line, "_SESSION_SHARE", 0)
    forms = []

    async def ask_twice(url, secret):
        client = {"client_id": "postline", "client_secret": secret, "scope": "kafka"}
        settings = with_sasl(kafka, "OAUTHBEARER", token_url=url, tls={"ca": str(certificates.ca)}, **client)
        cluster = Cluster(read_settings({**settings, "inputs": {"entries": {"topic": "t"}}}, PROGRAM, tmp_path).access)
        try:
            return [await cluster.locate(["nowhere"]) for _ in range(2)]
        finally:
            cluster.close()

    async def run():
        async with issuing(certificates, forms) as url:
            with pytest.raises(Unavailable, match="status 401"):
                await ask_twice(url, "wrong")
            assert await ask_twice(url, "a:b") == [["nowhere"]] * 2

    uvloop.run(run())
    assert forms == [{"grant_type": "client_credentials", "scope": "kafka"}] * 2


def test_kerberos_signs_in_with_a_keytab(kafka, tmp_path, monkeypatch):
    with KerberosServer(tmp_path, REALM) as realm:
        realm.add("kafka/localhost", kafka.keytab)
        monkeypatch.setenv("KRB5_CONFIG", str(realm.settings))
        monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/tickets")
        monkeypatch.setenv("KRB5_CLIENT_KTNAME", str(tmp_path / "client.keytab"))
        with pytest.raises(Unavailable, match=r"Cannot sign in.*credentials"):
            round_trip(with_sasl(kafka, "GSSAPI"))
        realm.add(USER, tmp_path / "client.keytab")
        assert round_trip(with_sasl(kafka, "GSSAPI")) == [7]
