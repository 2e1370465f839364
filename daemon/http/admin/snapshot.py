"""`POST /v1/admin/snapshot`: take a snapshot now, and answer once it is on disk."""

from aiohttp import web

from postline.daemon.http.replies import Refusal, json_response
from postline.daemon.service import Service


async def take(service: Service, _: web.Request) -> web.Response:
    if service.is_stopping:
        raise Refusal(503, "It is stopping, and takes a snapshot as it does.")
    if error := await service.snapshotter.take():
        raise Refusal(500, f"The snapshot could not be written: {error}")
    return json_response({"snapshot_commit": service.snapshotter.commit})
