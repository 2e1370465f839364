"""How the cluster stands: its shards' statuses as one, and who has each. Metrics and probes are a member's own."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import replace
from prometheus_client.core import GaugeMetricFamily

from postline.daemon import metrics
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.http.dispatch import Dispatcher
from postline.daemon.cluster.layout import Layout
from postline.daemon.http.api import readiness
from postline.daemon.http.replies import Refusal, json_response
from postline.daemon.service import Service
from postline.daemon.status import Status, status_of

Json = dict[str, Any]
_STATES = ("up", "connecting", "waiting", "stalled", "down", "halted")  # From the best to the worst.
_GREATEST = ("time", "epoch", "version", "oldest_parked_seconds", "lag_seconds")


class ShardStatus(msgspec.Struct):
    shard: str
    owner: str | None
    state: str  # "up", "halted" or "unserved".
    commit: int | None
    standby: str | None
    problem: str | None


class ClusterStatus(msgspec.Struct):
    group: str
    member: str
    shards: list[ShardStatus]
    members: list[str]


async def status(dispatcher: Dispatcher, _: web.Request) -> web.Response:
    context, membership = dispatcher.context, dispatcher.context.membership
    found, reasons = await ask_each(context, "/v1/status")
    if not found:
        raise Refusal(503, " ".join(filter(None, [membership.problem, *reasons.values()])))
    shards = [
        ShardStatus(
            name,
            membership.owner_url(name),
            "unserved" if name not in found else "halted" if found[name]["problems"] else "up",
            found[name]["commit"] if name in found else None,
            membership.standby_url(name),
            " ".join(found[name]["problems"]) or None if name in found else reasons[name],
        )
        for name in context.settings.shards
    ]
    problems = [
        f"Shard {each.shard}: {each.problem}" if each.shard in found else each.problem
        for each in shards
        if each.problem
    ]
    cluster = ClusterStatus(context.settings.group, membership.url, shards, [*membership.plan.urls.values()])
    return json_response(
        _merged(context.programs.layout, found) | {"ready": not problems, "problems": problems, "cluster": cluster}
    )


async def ask_each(context: Context, path: str) -> tuple[dict[str, Json], dict[str, str]]:
    """The answers of the shards that give one promptly, and why the others do not."""
    found: dict[str, Json] = {}
    reasons: dict[str, str] = {}

    async def ask(shard: str) -> None:
        try:
            async with asyncio.timeout(metrics.STALLED_SECONDS):
                found[shard] = msgspec.json.decode(await context.peers.ask(shard, path, waits=False))
        except Refusal as refusal:
            reasons[shard] = str(refusal)
        except TimeoutError:
            reasons[shard] = f"Shard {shard} has not answered in {metrics.STALLED_SECONDS:g} s."

    await asyncio.gather(*map(ask, context.settings.shards))
    return {shard: found[shard] for shard in context.settings.shards if shard in found}, reasons


def _merged(layout: Layout, found: Mapping[str, Json]) -> Json:
    """Counts add up, but what every shard has a copy of counts once. Memory and disk are those with least to spare."""
    statuses, names = [*found.values()], {element.name for element in layout.program.elements}
    whole: Json = combined(statuses)
    if layout.split is None:
        return whole

    def of_holders(section: str, name: str) -> list[Json]:
        holders = (found[shard][section] for shard in layout.holders_of(name) if shard in found)
        return [each[name] for each in holders if name in each]

    inputs = {name: combined(own) for name in whole["inputs"] if name in names and (own := of_holders("inputs", name))}
    for name in (name for name in layout.split.shared if name in inputs and not layout.program[name].is_window):
        copies = (each["inputs"][name] for each in statuses if name in each["inputs"])
        inputs[name] = max(copies, key=lambda each: (each["still_rejected"], each["still_parked"]))
    for name in names & whole["windows"].keys():
        whole["windows"][name]["rows"] = sum(each["rows"] for each in of_holders("windows", name))
    return whole | {
        "inputs": inputs,
        "memory": max((each["memory"] for each in statuses), key=lambda m: (m["bytes"] or 0) / (m["limit_bytes"] or 1)),
        "disk": min((each["disk"] for each in statuses), key=lambda disk: disk["free_bytes"] or 0),
    }


def combined(values: Sequence[Any], field: str = "") -> Any:
    """Values of one shape, as one."""
    if not (known := [value for value in values if value is not None]):
        return None
    if isinstance(known[0], dict):
        names = dict.fromkeys(name for value in known for name in value)
        return {name: combined([value.get(name) for value in known], name) for name in names}
    if isinstance(known[0], bool):
        return any(known)
    if isinstance(known[0], int | float):
        return max(known) if field in _GREATEST else sum(known)
    return max(known, key=_STATES.index) if field == "state" and known[0] in _STATES else known[0]


def obstacles(dispatcher: Dispatcher) -> list[str]:
    """Why this member is not ready. A standby that is still catching up counts, so that a rolling restart waits."""
    context, membership = dispatcher.context, dispatcher.context.membership
    if context.stop.is_set():
        return ["It is stopping."]
    problems = [] if membership.plan.number else [membership.problem or "It is joining its group."]
    for name in filter(membership.runs, context.settings.shards):
        shard = dispatcher.shards.get(name)
        if shard and shard.owner:
            problems += (f"Shard {name}: {each}" for each in shard.owner.service.obstacles())
        elif not shard or not shard.service or membership.owns(name):
            problems.append(f"Shard {name} is being restored.")
    return problems


async def ready(dispatcher: Dispatcher, request: web.Request) -> web.Response:
    return readiness(request, obstacles(dispatcher))


async def _own_status(service: Service) -> Status:
    """Without the partials, or another shard's reference data, so that a sum over the shards counts events."""
    status, books = await status_of(service), service.loop.books
    hidden = {*books.unlisted, *(each.name for each in books.program.inputs if each.part_of)}
    return replace(status, inputs={name: each for name, each in status.inputs.items() if name not in hidden})


async def scrape(dispatcher: Dispatcher, _: web.Request) -> web.Response:
    owners = {name: shard.owner for name, shard in dispatcher.shards.items() if shard.owner}
    asked = {name: asyncio.create_task(_own_status(owner.service)) for name, owner in owners.items()}
    late = (await asyncio.wait(asked.values(), timeout=metrics.STALLED_SECONDS))[1] if asked else set()
    for task in late:
        task.cancel()
    roles = GaugeMetricFamily("postline_shard_role", "1 for what this member is to a shard.", labels=["shard", "role"])
    for name, shard in dispatcher.shards.items():
        roles.add_metric([name, shard.state], 1)
    statuses: dict[str | None, Status] = {name: task.result() for name, task in asked.items() if task not in late}
    body = metrics.exposition(statuses, is_ready=not obstacles(dispatcher), is_stalled=bool(late), more=[roles])
    return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})
