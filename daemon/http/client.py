"""A blocking client of the API, on the standard library alone so that commands start quickly."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote, urlsplit

from postline.daemon.errors import UserError

_TIMEOUT_SECONDS = 300
Json = dict[str, Any]


class Client:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            self._host, self._port = parts.hostname, parts.port
        except ValueError:
            raise UserError(f"{url} is not a URL such as http://127.0.0.1:8420.") from None
        self._url = url

    def status(self) -> Json:
        with self._request("GET", "/v1/status") as response:
            return dict(json.load(response))

    def post(self, name: str, lines: bytes) -> Json:
        with self._request("POST", f"/v1/inputs/{_escaped(name)}", lines) as response:
            return dict(json.load(response))

    def lines(self, path: Sequence[str], filters: Sequence[tuple[str, str]] = ()) -> Iterator[bytes]:
        """The JSON Lines under /v1/ at this path."""
        target = "/".join(map(_escaped, path))
        query = "&".join(f"{_escaped(column)}={_escaped(value)}" for column, value in filters)
        with self._request("GET", f"/v1/{target}?{query}") as response:
            rest = b""
            while piece := response.read(1 << 20):  # Unlike readline, this fails if the reply is cut short.
                *lines, rest = (rest + piece).split(b"\n")
                yield from lines

    @contextmanager
    def _request(self, method: str, path: str, body: bytes | None = None) -> Iterator[HTTPResponse]:
        try:
            with closing(HTTPConnection(self._host, self._port, timeout=_TIMEOUT_SECONDS)) as connection:
                connection.request(method, path, body, {"Content-Type": "application/x-ndjson"} if body else {})
                response = connection.getresponse()
                if response.status != 200:
                    raise UserError(json.load(response)["error"])
                yield response
        except ConnectionRefusedError:
            raise UserError(f"Nothing listens at {self._url}. Start `postline run DIR`, or give --url.") from None
        except (OSError, HTTPException) as error:
            raise UserError(f"The request to {self._url} failed: {error}") from None
        except (ValueError, KeyError):
            raise UserError(f"What answers at {self._url} is not Postline.") from None


def _escaped(word: str) -> str:
    return quote(word, safe="", errors="surrogateescape")
