"""What every handler answers with."""

from collections.abc import Mapping, Sequence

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


def types_of(columns: Sequence[Column]) -> dict[str, str]:
    return {column.name: str(column.type) for column in columns}
