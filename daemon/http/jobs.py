"""The paths under `/v1/jobs`. Reading needs a read token, and all else an admin's. A run may be given as `last`."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeVar

import msgspec
from aiohttp import web

from postline.daemon.http.access import Right, Route
from postline.daemon.http.replies import Refusal, json_response, parse_body, read_body
from postline.daemon.jobs.controller import Jobs
from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.service import Service

B = TypeVar("B")
_Call = Callable[[Jobs, web.Request], Awaitable[object]]
_BODY_BYTES_MAX = 1 << 20
_RUN = "/v1/jobs/{job}/runs/{run}"


class _Start(msgspec.Struct, forbid_unknown_fields=True):
    values: dict[str, str] = {}


class _Settlement(_Start, kw_only=True):
    verdict: Literal["completed", "rerun"]


def routes(service: Callable[[], Service]) -> list[Route]:
    calls: list[tuple[str, str, _Call]] = [
        ("GET", "/v1/jobs", _list),
        ("GET", "/v1/jobs/{job}", _job),
        ("GET", _RUN, _run),
        ("GET", f"{_RUN}/steps/{{step}}/log", _log),
        ("POST", "/v1/jobs/{job}/runs", _start),
        ("POST", f"{_RUN}/cancel", _cancel),
        ("POST", f"{_RUN}/resume", _resume),
        ("POST", f"{_RUN}/steps/{{step}}/settle", _settle),
    ]
    return [
        Route(method, path, Right.READ if method == "GET" else Right.ADMIN, partial(_handle, service, call))
        for method, path, call in calls
    ]


async def _handle(current: Callable[[], Service], call: _Call, request: web.Request) -> web.Response:
    service = current()
    if service.is_stopping and request.method != "GET":
        raise Refusal(503, "It is stopping.")
    try:
        reply = await call(service.jobs, request)
    except JobRefusal as refusal:
        raise Refusal(refusal.status, str(refusal)) from None
    except OSError as error:
        raise Refusal(500, f"The job's state cannot be reached: {error}") from None
    return reply if isinstance(reply, web.Response) else json_response(reply)


async def _list(jobs: Jobs, _: web.Request) -> object:
    return {"jobs": jobs.reports()}


async def _job(jobs: Jobs, request: web.Request) -> object:
    return jobs.keeper(request.match_info["job"]).report()


async def _run(jobs: Jobs, request: web.Request) -> object:
    return jobs.keeper(request.match_info["job"]).run(_number(request)).report


async def _log(jobs: Jobs, request: web.Request) -> object:
    log = await jobs.keeper(request.match_info["job"]).log(_number(request), request.match_info["step"])
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(body=log, content_type="text/plain", charset="utf-8", headers=headers)


async def _start(jobs: Jobs, request: web.Request) -> object:
    return await jobs.keeper(request.match_info["job"]).start((await _body(request, _Start)).values)


async def _cancel(jobs: Jobs, request: web.Request) -> object:
    return await jobs.keeper(request.match_info["job"]).cancel(_number(request))


async def _resume(jobs: Jobs, request: web.Request) -> object:
    return await jobs.keeper(request.match_info["job"]).resume(_number(request))


async def _settle(jobs: Jobs, request: web.Request) -> object:
    keeper, asked = jobs.keeper(request.match_info["job"]), await _body(request, _Settlement)
    return await keeper.settle(_number(request), request.match_info["step"], asked.verdict, asked.values)


def _number(request: web.Request) -> int | None:
    if not re.fullmatch("last|[0-9]{1,18}", text := request.match_info["run"]):
        raise Refusal(400, "Give a run by its number, or as last.")
    return None if text == "last" else int(text)


async def _body(request: web.Request, shape: type[B]) -> B:
    body = await read_body(request, _BODY_BYTES_MAX, "Send fewer values.")
    return parse_body(body, shape, "The body is not as this path takes it")
