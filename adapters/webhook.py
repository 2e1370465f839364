"""Posts a view's records to a URL, at least once, with an Idempotency-Key. Only a 2xx answer counts as delivery."""

import asyncio
import re
import time
from base64 import b64encode
from typing import Annotated

import aiohttp
import msgspec
from yarl import URL

from postline.adapters.contract import SettingsError, Unavailable, Writer
from postline.adapters.endpoints import Login, endpoint
from postline.adapters.simple import Parcel, SimpleSink
from postline.views.plan.program import Element

_REQUEST_SECONDS_MAX = 20.0
_PAUSE_SECONDS_MAX = 30.0
_ANSWER_BYTES_MAX = 64 << 10
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OUR_HEADERS = ("content-length", "idempotency-key", "transfer-encoding")


class _Output(Login):
    token: str | None = None
    headers: dict[str, str] = {}  # noqa: RUF012
    records_max: Annotated[int, msgspec.Meta(ge=1)] = 1


class WebhookSink(SimpleSink):
    Settings = _Output

    def __init__(self, element: Element, settings: _Output) -> None:
        super().__init__(element, settings)
        self._server = server = endpoint(settings, "http", (80, 443), has_path=True)
        try:
            self._url = URL(settings.url).with_user(None)
        except ValueError:
            raise SettingsError("This is not a URL.", "url") from None
        if server.tls and self._url.scheme == "http":
            raise SettingsError("With tls, the URL must start with https://.", "url")
        self.title = f"The webhook at {server}"  # The rest of the URL is often its only secret.
        self.records_max = settings.records_max
        self._headers = {"content-type": "application/json", "user-agent": "Postline"} | self._given_headers(settings)
        self._session: aiohttp.ClientSession | None = None
        self._paused_until = 0.0

    def _given_headers(self, settings: _Output) -> dict[str, str]:
        headers = {}
        if settings.token:
            if self._server.username or not settings.token.isprintable():
                raise SettingsError("Give a token of one line, or a username, and not both.", "token")
            headers["authorization"] = f"Bearer {settings.token}"
        elif self._server.username:
            login = f"{self._server.username}:{self._server.password or ''}"
            headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        for name, value in settings.headers.items():
            if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
                raise SettingsError("A header is one word and a value of one line.", "headers", name)
            if name.lower() in (*_OUR_HEADERS, *headers):
                raise SettingsError("This header is already set.", "headers", name)
            headers[name.lower()] = value
        return headers

    async def open(self, writer: Writer) -> None:
        await asyncio.sleep(max(0.0, self._paused_until - time.monotonic()))
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._server.tls or True),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS_MAX),
            auto_decompress=False,
        )

    async def deliver(self, parcel: Parcel) -> None:
        assert self._session
        # No record holds a line feed but its last byte.
        body = parcel.lines
        if self.records_max > 1:
            body = b"".join([b"[", memoryview(body.replace(b"\n", b","))[:-1], b"]"])
        headers = {"Idempotency-Key": parcel.key}
        try:
            async with self._session.post(
                self._url, data=aiohttp.BytesPayload(body), headers=headers, allow_redirects=False
            ) as answer:
                await answer.content.read(_ANSWER_BYTES_MAX)  # So that the connection can be used again.
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"{self.title} cannot be reached: {error.os_error}") from None
        except aiohttp.ClientError as error:  # Its words may quote the URL.
            raise Unavailable(f"{self.title} failed: {type(error).__name__}.") from None
        if not 200 <= answer.status < 300:
            if (seconds := answer.headers.get("Retry-After", "")).isdecimal():
                self._paused_until = time.monotonic() + min(float(seconds), _PAUSE_SECONDS_MAX)
            cure = " Redirects are not followed: give the final URL." if 300 <= answer.status < 400 else ""
            raise Unavailable(f"{self.title} answered {answer.status}.{cure}")

    async def close(self) -> None:
        if self._session:
            await self._session.close()


build = WebhookSink.build
