"""What every handler reads a body with, and answers with."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from aiohttp import web

from postline.views.plan.types import Column


class Refusal(Exception):
    """A request that cannot be served. Nothing was posted."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(content) + b"\n"
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


async def read_body(request: web.Request, bytes_max: int, advice: str) -> bytes:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise Refusal(415, "Send the body uncompressed.")
    if (request.content_length or 0) <= bytes_max:
        with suppress(web.HTTPRequestEntityTooLarge):
            if len(body := await request.read()) <= bytes_max:
                return body
    raise Refusal(413, f"A request's body may be {bytes_max >> 20} MiB. {advice}")


def types_of(columns: Sequence[Column]) -> dict[str, str]:
    return {column.name: str(column.type) for column in columns}
