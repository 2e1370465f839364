"""Requests, over connections that are kept for the next. Nothing goes through a proxy or follows a redirect."""

import hmac
import os
import select
import ssl
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from postline.daemon.errors import UserError
from postline.daemon.http.address import DEFAULT_URL
from postline.daemon.http.tokens import OWN_TOKEN_FILE, PROOF_PATH, proof

_SMALL_REPLY_BYTES_MAX = 1 << 20


class ClientError(UserError):
    """A request failed."""


class Refused(ClientError):
    """The service refused, so nothing was posted."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(ClientError):
    """The connection failed. A post was committed whole or not at all."""


class _Error(msgspec.Struct):
    error: str


class _Proof(msgspec.Struct):
    folder: str
    proof: str


class Transport:
    def __init__(self, url: str, token: str | None, ca: str | Path | None, timeout: float) -> None:
        if "@" in url or "?" in url:
            raise ClientError("The URL may hold no password or query. A token goes in POSTLINE_TOKEN.")
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
            self._address = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            raise ClientError(f"{url} is not a URL such as {DEFAULT_URL}.") from None
        try:
            self._tls = ssl.create_default_context(cafile=ca) if parts.scheme == "https" else None
        except OSError as error:
            raise ClientError(f"{ca} is not a readable PEM file: {error.strerror}.") from None
        self._url, self._prefix, self._token, self._timeout = url, parts.path.rstrip("/"), token, timeout
        self._idle: list[tuple[HTTPConnection, str | None]] = []  # Each with the token that may be sent on it.
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    @contextmanager
    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Iterator[HTTPResponse]:
        """A response of status 200. If it lacks a token, it tries once more with the service's own."""

        def send(connection: HTTPConnection, token: str | None) -> HTTPResponse:
            credentials = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request(method, self._prefix + path, body, {**(headers or {}), **credentials})
            return connection.getresponse()

        with self._explained():
            connection, token = self._take_idle() or (self._connect(), self._token)
            try:
                response = send(connection, token)
                if response.status == 401 and token is None:
                    refusal = _refusal(response)
                    connection.close()
                    connection = self._connect()
                    if (token := self._own_token(connection)) is None:
                        raise Refused(401, f"{refusal} Set POSTLINE_TOKEN, or run as the service's user, beside it.")
                    response = send(connection, token)
                if response.status != 200:
                    raise _refusal(response)
                yield response
            except BaseException:
                connection.close()
                raise
            if response.isclosed() and connection.sock:
                self._idle.append((connection, token))
            else:
                connection.close()

    def _connect(self) -> HTTPConnection:
        if self._tls:
            connection: HTTPConnection = HTTPSConnection(*self._address, timeout=self._timeout, context=self._tls)
        else:
            connection = HTTPConnection(*self._address, timeout=self._timeout)
        connection.connect()
        connection.auto_open = False  # A proof holds for one connection, so it must not be replaced unseen.
        return connection

    def _take_idle(self) -> tuple[HTTPConnection, str | None] | None:
        with suppress(IndexError):  # Other threads may be taking them too.
            while True:
                connection, token = self._idle.pop()
                poll = select.poll()
                poll.register(connection.sock, select.POLLIN)
                if not poll.poll(0):
                    return connection, token
                connection.close()  # The other end has.
        return None

    def _own_token(self, connection: HTTPConnection) -> str | None:
        """The token in the service's data folder, if this user can read it and the other end proves to have it."""
        challenge, ends = os.urandom(16).hex(), (connection.sock.getsockname(), connection.sock.getpeername())
        connection.request("GET", f"{self._prefix}{PROOF_PATH}?challenge={challenge}")
        reply = connection.getresponse().read(_SMALL_REPLY_BYTES_MAX)
        with suppress(OSError, ValueError, msgspec.DecodeError):
            shown = msgspec.json.decode(reply, type=_Proof)
            file = Path(os.fsdecode(unquote_to_bytes(urlsplit(shown.folder).path)), OWN_TOKEN_FILE)
            # The other end chose the folder, so a link or a pipe there must neither mislead nor block.
            with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                token = (stream.read(1024) or b"").strip()
            if token.isalnum() and hmac.compare_digest(shown.proof.encode(), proof(token, challenge, *ends).encode()):
                return token.decode()
        return None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ConnectionRefusedError:
            raise Unreachable(f"Nothing listens at {self._url}. Start `postline run DIR`, or give --url.") from None
        except ssl.SSLCertVerificationError as error:
            message = f"The certificate of {self._url} is not trusted: {error.verify_message}."
            raise ClientError(f"{message} POSTLINE_CA names the file of its authority.") from None
        except (OSError, HTTPException) as error:
            raise Unreachable(f"The request to {self._url} failed: {error}") from None
        except msgspec.DecodeError:
            raise ClientError(f"What answers at {self._url} is not Postline.") from None


def _refusal(response: HTTPResponse) -> ClientError:
    reply = response.read(_SMALL_REPLY_BYTES_MAX)
    if response.status in (502, 503, 504) and not reply.startswith(b"{"):
        return Unreachable(f"A proxy answered {response.status}.")
    return Refused(response.status, msgspec.json.decode(reply, type=_Error).error)


def _close_all(idle: list[tuple[HTTPConnection, str | None]]) -> None:
    while idle:
        idle.pop()[0].close()
