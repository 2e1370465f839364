"""A listener, and what all its requests go through: errors become JSON, and web pages are kept out."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from postline.daemon.errors import UserError
from postline.daemon.http.address import BODY_BYTES_MAX, Address, is_loopback
from postline.views.faults import did_you_mean

_SHUTDOWN_SECONDS = 1.0


class Refusal(Exception):
    """A request that cannot be served. Nothing was posted."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def json_response(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content) + b"\n", status=status, content_type="application/json")


@asynccontextmanager
async def listening(routes: Iterable[web.RouteDef], address: Address, *, is_local: bool) -> AsyncIterator[str]:
    """Serve these routes, and give their URL."""
    middlewares = [_errors_as_json, _no_web_pages] if is_local else [_errors_as_json]
    application = web.Application(middlewares=middlewares, client_max_size=BODY_BYTES_MAX)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(
                runner, "127.0.0.1" if address.host == "localhost" else address.host, address.port
            ).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(f"Cannot listen on {address.url}: {reason}. Port 0 takes any that is free.") from None
        yield Address(*runner.addresses[0][:2]).url
    finally:
        await runner.cleanup()


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return json_response({"error": str(refusal)}, refusal.status)
    except web.HTTPNotFound:
        paths = [resource.canonical for resource in request.app.router.resources()]
        return json_response({"error": f"There is no such path.{did_you_mean(request.path, paths)}"}, 404)
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = json_response({"error": f"This path takes {allowed}, not {request.method}."}, 405)
        response.headers["Allow"] = allowed
        return response
    except (ConnectionError, web.RequestPayloadError):
        return json_response({"error": "The request's body was cut short."}, 400)


@web.middleware
async def _no_web_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A browser reaches loopback for any page, but it names the page in Origin or, if its name was rebound, in Host."""
    if not is_loopback(request.host):
        raise Refusal(403, "The Host header must be localhost or a loopback address.")
    own_origin = f"http://{request.host}"
    if request.headers.get("Origin", own_origin) != own_origin:
        raise Refusal(403, "Requests from web pages of another origin are refused.")
    return await handler(request)
