"""`POST /v1/admin/apply`: change the program. The reply is JSON Lines: progress, and then a `report` or an `error`."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from postline.daemon.configuration import Configuration, configured, import_exits
from postline.daemon.errors import UserError
from postline.daemon.history.reports import Activity, Report
from postline.daemon.history.reviser import History
from postline.daemon.http.replies import Refusal, parse_body
from postline.daemon.service import Service
from postline.views.faults import ProgramError

_PROGRESS_SECONDS = 0.5


class Asked(msgspec.Struct, forbid_unknown_fields=True):
    files: dict[str, str]  # By their paths from the program's folder.
    history: History | None = None
    dry_run: bool = False


async def apply(service: Service, request: web.Request) -> web.StreamResponse:
    def configure(files: dict[str, str]) -> Configuration:
        configuration = configured(files, service.home)
        if configuration.cluster:
            raise UserError("A running service cannot become a cluster. Leave [cluster] out.")
        import_exits(configuration.program)
        return configuration

    asked, configuration = await read_program(request, configure)
    applying = service.reviser.apply(configuration, asked.history, is_dry=asked.dry_run)
    return await report_on(request, applying, lambda: service.reviser.activity)


async def read_program(
    request: web.Request, configure: Callable[[dict[str, str]], Configuration]
) -> tuple[Asked, Configuration]:
    asked = parse_body(await request.read(), Asked, "The body is not a program to apply")
    try:
        return asked, await asyncio.to_thread(configure, asked.files)
    except (ProgramError, UserError) as error:
        raise Refusal(400, str(error)) from None


async def report_on(
    request: web.Request, work: Awaitable[Report], activity: Callable[[], Activity | None]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    applying = asyncio.ensure_future(work)
    try:
        await response.prepare(request)
        while (await asyncio.wait([applying], timeout=_PROGRESS_SECONDS))[1]:
            await response.write(_line("progress", activity()))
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
