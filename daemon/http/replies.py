"""What every handler reads a body with, and answers with."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from postline.views.plan.types import Column

T = TypeVar("T")
WRITE_BYTES = 256 << 10
STALL_SECONDS_MAX = 60.0  # A reader that takes nothing for so long is cut off.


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


def parse_body(body: bytes, shape: type[T], complaint: str) -> T:
    """An empty body stands for an empty object."""
    try:
        return msgspec.json.decode(body or b"{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"{complaint}: {error}.") from None


async def write_or_stall(response: web.StreamResponse, data: bytes) -> None:
    """Raises TimeoutError if its reader stalls."""
    for start in range(0, len(data), WRITE_BYTES):
        async with asyncio.timeout(STALL_SECONDS_MAX):
            await response.write(data[start : start + WRITE_BYTES])


def cut_off(request: web.Request) -> None:
    """So that its reader does not take a part of an answer for the whole."""
    if request.transport:
        request.transport.abort()


def types_of(columns: Sequence[Column]) -> dict[str, str]:
    return {column.name: str(column.type) for column in columns}
