"""Tokens and TLS, on a real service that is killed and stopped under its subscribers."""

import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from aiohttp.test_utils import make_mocked_request

from postline.daemon.client import Client, ClientError, Refused
from postline.daemon.errors import UserError
from postline.daemon.http.access import Gate, Right
from postline.daemon.http.address import Address
from postline.daemon.http.replies import Refusal
from tests.daemon.harness import SQL, account, move
from tests.daemon.process import POSTLINE
from tests.servers.server import Server, free_ports

READ, POST, ADMIN = (f"secret-{name}-0123456789" for name in ("read", "post", "admin"))
LOOPBACK, EVERYWHERE = Address("127.0.0.1", 0), Address("0.0.0.0", 0)  # A Gate listens on nothing.


def rights(gate, **headers):
    return gate.admit(make_mocked_request("GET", "/", {"Host": "localhost", **headers}), Right.NONE)


@pytest.mark.parametrize(
    ("address", "variable", "public"),
    [
        (LOOPBACK, "OTHER", Right.READ | Right.POST),
        (LOOPBACK, "POSTLINE_ADMIN_TOKEN", Right.READ | Right.POST),
        (LOOPBACK, "POSTLINE_READ_TOKEN", Right.NONE),
        (LOOPBACK, "POSTLINE_POST_TOKEN", Right.NONE),
        (EVERYWHERE, "POSTLINE_ADMIN_TOKEN", Right.NONE),
    ],
)
def test_what_needs_no_token(address, variable, public):
    assert rights(Gate(address, {variable: ADMIN})) == public


def test_beyond_loopback_any_host_is_served_but_no_other_origin():
    gate = Gate(EVERYWHERE, {"POSTLINE_READ_TOKEN": READ, "POSTLINE_POST_TOKEN": f"{POST} {READ}"})
    assert rights(gate, Host="ledger", Authorization=f"bearer {READ}") == Right.READ | Right.POST
    with pytest.raises(Refusal, match="another origin"):
        rights(gate, Host="ledger", Origin="http://other")


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({}, "needs tokens"),
        ({"POSTLINE_READ_TOKEN": ""}, "16 to 1,024"),
        ({"POSTLINE_READ_TOKEN": "secret"}, "16 to 1,024"),
        ({"POSTLINE_READ_TOKEN": f"{READ}é"}, "ASCII"),
        ({"POSTLINE_READ_TOKEN_FILE": READ}, "cannot be read"),
        ({"POSTLINE_READ_TOKEN": READ, "POSTLINE_READ_TOKEN_FILE": READ}, "not both"),
    ],
)
def test_faulty_tokens_are_refused_and_not_repeated(environment, words):
    with pytest.raises(UserError, match=words) as error:
        Gate(EVERYWHERE, environment)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("given", [{"url": f"http://me:{READ}@localhost:1"}, {"token": f"{READ}\r\nX: y"}])
def test_the_client_repeats_no_secret(given):
    with pytest.raises(UserError) as error:
        Client(**given)
    assert "secret" not in str(error.value)


class Guarded(Server):
    ready_message = "Postline is ready at https://"

    def __init__(self, folder, certificates):
        super().__init__(folder)
        (self.port,), self._certificates = free_ports(1), certificates
        (folder / "views.sql").write_text(SQL)
        (folder / "read").write_text(f"\ufeff{READ}\r\n")

    def command(self):
        return [
            *("env", f"POSTLINE_READ_TOKEN_FILE={self.folder / 'read'}", f"POSTLINE_POST_TOKEN={POST}"),
            *(f"POSTLINE_ADMIN_TOKEN={ADMIN}", POSTLINE, "run", self.folder, "--listen", f"127.0.0.1:{self.port}"),
            *("--tls-certificate", self._certificates.certificate, "--tls-key", self._certificates.key),
        ]

    def client(self, token):
        return Client(f"https://localhost:{self.port}", token=token, ca=self._certificates.ca)

    def request(self, method, path, token):
        context = ssl.create_default_context(cafile=self._certificates.ca)
        with closing(HTTPSConnection("127.0.0.1", self.port, context=context)) as connection:
            connection.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return response.status, b"" if "changes" in path else response.read()


@pytest.fixture(scope="module")
def service(tmp_path_factory, certificates):
    with Guarded(tmp_path_factory.mktemp("guarded"), certificates) as server:
        yield server


def test_each_token_opens_its_own_paths_and_none_is_ever_shown(service, certificates):
    reads = ["/v1/views/balances", "/v1/changes/journal", "/v1/rejects", "/v1/parked", "/v1/status", "/metrics"]
    expected = {("GET", path): [401, 401, 200, 403, 200] for path in reads}
    expected |= {("GET", path): [200] * 5 for path in ("/healthz", "/readyz")}
    expected |= {("POST", "/v1/inputs/moves"): [401, 401, 403, 200, 200]}
    expected |= {("POST", "/v1/admin/snapshot"): [401, 401, 403, 403, 200]}
    replies = {call: [service.request(*call, t) for t in (None, ADMIN[:-1], READ, POST, ADMIN)] for call in expected}
    assert {call: [status for status, _ in each] for call, each in replies.items()} == expected

    context = ssl.create_default_context(cafile=certificates.ca)
    with context.wrap_socket(socket.create_connection(("127.0.0.1", service.port)), server_hostname="localhost") as raw:
        raw.sendall(f"GET /v1/status HTTP/1.1\r\nAuthorization Bearer {READ}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    assert service.client(None).status()["ready"]  # With the service's own token.
    with pytest.raises(Refused, match="needs a post token"):
        service.client(READ).post("accounts", [account("A")])
    with pytest.raises(ClientError, match="not trusted"):
        Client(f"https://localhost:{service.port}", token=READ).status()
    shown = repr(replies) + (service.folder / "server.log").read_text()
    own = (service.folder / "data" / "admin.token").read_text().strip()
    assert ("secret" in shown, own in shown) == (False, False)


def test_subscribers_resume_across_a_kill_and_a_stop(service):
    client, reader = service.client(POST), service.client(READ)
    old = client.post("accounts", [account("A"), account("B")]).commit
    client.post("moves", [move(1)])
    with closing(reader.subscribe("accounts")) as window, closing(reader.subscribe("journal", after=0)) as stream:
        assert (len(next(window).rows), next(stream).rows) == (2, [])
        assert next(stream).rows == [move(1)]
        for number, end, name in (2, service.kill, "B"), (3, service.stop, "C"):
            end()
            service.start()
            client.post("accounts", [account(name, _op="delete"), account(chr(ord(name) + 1))])
            client.post("moves", [move(number)])
            change = next(window)
            assert (change.is_snapshot, change.deleted) == (False, [{"account": name}])
            assert account(chr(ord(name) + 1)) in change.rows
            assert next(stream).rows == [move(number)]
    with closing(reader.subscribe("accounts", after=old)) as window:
        change = next(window)
    assert (change.is_snapshot, change.reason) == (True, f"The changes since commit {old} are no longer known.")
    assert sorted(row["account"] for row in change.rows) == ["A", "D"]
