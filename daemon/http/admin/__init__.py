"""The admin calls. Each is `POST /v1/admin/NAME`, needs an admin token, and is served once recovery has ended.

To add one, write its function in a module here and name it in `CALLS`. It raises Refusal to refuse.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from postline.daemon.http.admin import apply, backup, snapshot, unposted
from postline.daemon.http.listings import KINDS
from postline.daemon.service import Service

Call = Callable[[Service, web.Request], Awaitable[web.StreamResponse]]
CALLS: dict[str, Call] = {"apply": apply.apply, "backup": backup.write, "snapshot": snapshot.take}
CALLS |= {f"{kind}/retry": partial(unposted.intervene, kind, True) for kind in KINDS}
CALLS |= {f"{kind}/drop": partial(unposted.intervene, kind, False) for kind in KINDS}
