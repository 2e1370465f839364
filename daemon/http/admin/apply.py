"""`POST /v1/admin/apply`: change the program. The reply is JSON Lines: progress, and then a `report` or an `error`."""

import asyncio
from functools import partial

import msgspec
from aiohttp import web

from postline.daemon.configuration import configured, import_exits
from postline.daemon.errors import UserError
from postline.daemon.history.reviser import History
from postline.daemon.http.replies import Refusal
from postline.daemon.service import Service
from postline.daemon.surroundings import run_on
from postline.views.faults import ProgramError

_PROGRESS_SECONDS = 0.5


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    files: dict[str, str]  # By their paths from the program's folder.
    history: History | None = None
    dry_run: bool = False


async def apply(service: Service, request: web.Request) -> web.StreamResponse:
    try:
        asked = msgspec.json.decode(await request.read(), type=_Request)
        configuration = await run_on(service.loop.executors.background, partial(configured, asked.files, service.home))
        await run_on(service.loop.executors.background, partial(import_exits, configuration.program))
    except (msgspec.DecodeError, UnicodeDecodeError, ProgramError, UserError) as error:
        raise Refusal(400, str(error)) from None
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    applying = asyncio.create_task(service.reviser.apply(configuration, asked.history, is_dry=asked.dry_run))
    try:
        while (await asyncio.wait([applying], timeout=_PROGRESS_SECONDS))[1]:
            await response.write(_line("progress", service.reviser.activity))
        await response.write(_line("report", applying.result()))
    except ConnectionError:
        pass
    except (UserError, OSError) as error:
        await response.write(_line("error", str(error)))
    finally:
        applying.cancel()  # Whoever asked has gone.
    return response


def _line(kind: str, content: object) -> bytes:
    return msgspec.json.encode({kind: content}) + b"\n"
