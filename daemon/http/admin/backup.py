"""`POST /v1/admin/backup`, with `{"to": FOLDER}`: write a backup on the service's machine, and then answer."""

from pathlib import Path

import msgspec
from aiohttp import web

from postline.daemon.errors import UserError
from postline.daemon.http.replies import Refusal, json_response, parse_body
from postline.daemon.service import Service


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    to: str


async def write(service: Service, request: web.Request) -> web.Response:
    target = Path(parse_body(await request.read(), _Request, 'The body must be {"to": FOLDER}').to)
    if not target.is_absolute() or "\0" in str(target):
        raise Refusal(400, "The folder must be an absolute path on the service's machine.")
    if service.is_stopping:
        raise Refusal(503, "It is stopping.")
    try:
        return json_response(await service.housekeeper.back_up(target))
    except UserError as error:
        raise Refusal(409, str(error)) from None
    except OSError as error:
        raise Refusal(500, f"The backup could not be written: {error}") from None
