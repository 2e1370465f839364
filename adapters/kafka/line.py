"""One connection to one broker: aiokafka's, which also speaks TLS and SASL. Every failure is Unavailable."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Array, Bytes, Int32, Schema

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.access import Access, Broker, Sasl
from postline.adapters.kafka.tokens import bearer_token

REQUEST_SECONDS_MAX = 20
_SESSION_SHARE = 0.75  # Of a session's lifetime. The rest is for the last request to reach the broker.


class Line:
    """It is opened when needed. The broker handles its requests one at a time, in the order asked."""

    def __init__(self, broker: Broker, access: Access) -> None:
        self._broker, self._access, self._opening = broker, access, asyncio.Lock()
        self._address = f"{broker[0]}:{broker[1]}"
        self._connection: Any = None

    async def ask(self, request: Any) -> Any:
        with self._closed_on_failure():
            async with self._opening:
                if not (self._connection and self._connection.connected()):
                    await self._open()
                elif time.monotonic() > self._connection.renew_at:
                    await self._sign_in(self._connection.renew)
            return await self._connection.send(request)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _open(self) -> None:
        self.close()
        self._connection = _Connection(*self._broker, **_options(self._access))
        await self._sign_in(self._connection.connect)

    async def _sign_in(self, handshake: Any) -> None:
        try:
            async with asyncio.timeout(REQUEST_SECONDS_MAX):
                await handshake()
        except (errors.KafkaConnectionError, OSError, UnicodeError, Unavailable):
            raise
        except Exception as error:  # Each mechanism fails in a way of its own, from GSSError to AssertionError.
            reason = "it does not offer this mechanism" if isinstance(error, _NOT_OFFERED) else error
            raise Unavailable(f"Cannot sign in to Kafka at {self._address}: {reason}") from error

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (asyncio.CancelledError, Unavailable):
            self.close()  # Or the next request would wait behind the forgotten one.
            raise
        except (errors.KafkaError, OSError, UnicodeError, NotImplementedError) as error:
            self.close()
            reason = f"no answer in {REQUEST_SECONDS_MAX} s" if isinstance(error, TimeoutError) else error
            if isinstance(error, errors.KafkaConnectionError | ConnectionResetError):
                reason = "it closed the connection, as it does when it stops or wants other tls or sasl settings."
            raise Unavailable(f"Cannot reach Kafka at {self._address}: {reason}") from error


class FlatProduceRequest(ProduceRequest):  # type: ignore[misc]
    """The same bytes, joined once. aiokafka would copy the batches again at each of six levels."""

    def prepare(self, versions: Any) -> Any:
        request = super().prepare(versions)
        request.encode = partial(_joined, request.SCHEMA, [*map(request.get_item, request.SCHEMA.names)])
        return request


def _joined(schema: Any, values: Any) -> bytes:
    return b"".join(_pieces(schema, values))


def _pieces(kind: Any, value: Any) -> Iterator[bytes]:
    if kind is Bytes:
        yield from (Int32.encode(len(value)), value)
    elif type(kind) is Array:
        yield Int32.encode(len(value))
        for item in value:
            yield from _pieces(kind.array_of, item)
    elif type(kind) is Schema and kind.tagged_fields_offset < 0:
        for field, item in zip(kind.fields, value, strict=True):
            yield from _pieces(field, item)
    else:
        yield kind.encode(value)


_NOT_OFFERED = errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError


def _options(access: Access) -> dict[str, object]:
    protocol = "SSL" if access.tls else "PLAINTEXT"
    options = {"client_id": "postline", "request_timeout_ms": 1000 * REQUEST_SECONDS_MAX, "ssl_context": access.tls}
    if (sasl := access.sasl) is None:
        return {**options, "security_protocol": protocol}
    return {
        **options,
        "security_protocol": f"SASL_{protocol}",
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password,
        "sasl_kerberos_service_name": sasl.service or "kafka",
        "sasl_oauth_token_provider": _Tokens(sasl),
    }


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    """A broker may limit a session, as to its token's life, and hangs up on a client that does not sign in again."""

    renew_at = math.inf

    async def renew(self) -> None:
        await self._do_sasl_handshake()

    async def _do_sasl_handshake(self) -> None:
        async def send_and_note(request: Any) -> Any:
            reply = await AIOKafkaConnection.send(self, request)
            if lifetime_ms := getattr(reply, "session_lifetime_ms", 0):
                self.renew_at = time.monotonic() + _SESSION_SHARE * lifetime_ms / 1000
            return reply

        self.renew_at, self.send = math.inf, send_and_note
        try:
            await super()._do_sasl_handshake()
        finally:
            del self.send

    def authenticator_oauth(self) -> Any:
        return _Bearer(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


class _Bearer(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """A broker refuses a token with a challenge, which aiokafka takes for a welcome."""
        if payload:
            raise ValueError(f"it refused the token: {payload.decode(errors='replace')}")
        return await super().step(payload)


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: Sasl) -> None:
        self._sasl = sasl

    async def token(self) -> str:
        return await bearer_token(self._sasl)

    def extensions(self) -> Mapping[str, str]:
        return self._sasl.extensions or {}
