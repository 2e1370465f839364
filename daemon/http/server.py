"""The listener, and what all its requests go through: the gate admits them, and errors become JSON."""

import logging
import os
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from postline.daemon.errors import UserError
from postline.daemon.http.access import Gate, Right, Route
from postline.daemon.http.address import BODY_BYTES_MAX, Address
from postline.daemon.http.replies import Refusal, json_response
from postline.views.faults import did_you_mean

RIGHTS = web.RequestKey("rights", Right)
_SHUTDOWN_SECONDS = 1.0
_logger = logging.getLogger(__name__)
# aiohttp logs the line of a request that it cannot parse, which may hold a token. Its sender is told anyway.
_logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


@dataclass(frozen=True)
class Listener:
    address: Address
    gate: Gate
    tls: ssl.SSLContext | None = None


@asynccontextmanager
async def listening(routes: Iterable[Route], listener: Listener) -> AsyncIterator[str]:
    """Serve these routes, and give their URL."""
    address, scheme = listener.address, "https" if listener.tls else "http"
    application = web.Application(middlewares=[_errors_as_json], client_max_size=BODY_BYTES_MAX)
    for route in routes:
        application.router.add_route(route.method, route.path, _guarded(route, listener.gate))
    runner = web.AppRunner(
        application, logger=_logger, access_log=None, auto_decompress=False, shutdown_timeout=_SHUTDOWN_SECONDS
    )
    await runner.setup()
    try:
        try:
            host = "127.0.0.1" if address.host == "localhost" else address.host
            await web.TCPSite(runner, host, address.port, ssl_context=listener.tls).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(f"Cannot listen on {address.authority}: {reason}. Port 0 takes any that is free.") from None
        if not listener.gate.is_loopback and not listener.tls:
            _logger.warning("Tokens and data cross the network in the clear. --tls-certificate turns TLS on.")
        yield f"{scheme}://{Address(*runner.addresses[0][:2]).authority}"
    finally:
        await runner.cleanup()


def _guarded(route: Route, gate: Gate) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        request[RIGHTS] = gate.admit(request, route.right)
        return await route.handler(request)

    return handle


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return json_response({"error": str(refusal)}, refusal.status, refusal.headers)
    except web.HTTPNotFound:
        paths = [resource.canonical for resource in request.app.router.resources()]
        return json_response({"error": f"There is no such path.{did_you_mean(request.path, paths)}"}, 404)
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        return json_response({"error": f"This path takes {allowed}, not {request.method}."}, 405, {"Allow": allowed})
    except (ConnectionError, web.RequestPayloadError):
        return json_response({"error": "The request's body was cut short."}, 400)
