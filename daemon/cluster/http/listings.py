"""All shards' rejects and parked events. Each shard numbers its own events, so a number here names its shard too.

number = the shard's own number * count of shards + the shard's place among them
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp import web
from msgspec.structs import replace

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.http.joining import joined
from postline.daemon.cluster.peers import together
from postline.daemon.cluster.settings import FORMAT_SHARD
from postline.daemon.http.admin.unposted import CHOICE_BYTES_MAX, LISTED_MAX, Choice, read_choice
from postline.daemon.http.filters import parse_filter
from postline.daemon.http.listings import Kind, asked_in, columns_of, filterable
from postline.daemon.http.replies import Refusal, json_response, read_body

_EVENT = re.compile(rb'\{"event":(\d+)')
_COPIED = "every shard has its own copy of this record, so post a corrected one instead"


async def listing(context: Context, kind: Kind, request: web.Request) -> web.StreamResponse:
    """Shard by shard."""
    shards, (start, limit, pairs) = context.settings.shards, asked_in(request)
    events = parse_filter(filterable(kind), pairs).get("event")
    chosen = {shard: [] for shard in shards} if events is None else _by_shard(shards, events.to_pylist())
    others = [*(pair for pair in pairs if pair[0].lower() != "event"), ("limit", str(min(start + limit, sys.maxsize)))]
    paths = {s: f"/v1/{kind}?{urlencode([*others, *(('event', each) for each in own)])}" for s, own in chosen.items()}

    async def pieces(answers: dict[str, aiohttp.ClientResponse]) -> AsyncIterator[bytes]:
        to_skip, to_send = start, limit
        for shard, answer in answers.items():
            rest, place = b"", shards.index(shard)
            async for piece in answer.content.iter_any():
                *lines, rest = (rest + piece).split(b"\n")
                lines, to_skip = lines[to_skip:][:to_send], max(0, to_skip - len(lines))
                to_send -= len(lines)
                yield b"".join(_renumbered(line, len(shards), place) for line in lines)

    return await joined(context, request, paths, columns_of(kind), pieces)


def _renumbered(line: bytes, count: int, place: int) -> bytes:
    found = _EVENT.match(line)
    return (b'{"event":%d%b' % (int(found[1]) * count + place, line[found.end() :]) if found else line) + b"\n"


def _by_shard(shards: list[str], events: Iterable[int]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for event in events:
        found[shards[event % len(shards)]].append(event // len(shards))
    return found


async def intervene(context: Context, kind: Kind, verb: str, request: web.Request) -> web.Response:
    body, shards = await read_body(request, CHOICE_BYTES_MAX, "Choose by a filter."), context.settings.shards
    choice, wanted = read_choice(kind, verb == "retry", body)
    where = {name.lower(): each for name, each in choice.where.items() if name.lower() != "event"}
    if "event" in wanted:
        by_shard = _by_shard(shards, wanted["event"].to_pylist())
        choices = {shard: replace(choice, events=own, where=where) for shard, own in by_shard.items()}
    else:
        choices = dict.fromkeys(shards, replace(choice, where=where))
    is_guarded = FORMAT_SHARD in choices and (kind, verb) != ("rejects", "drop")
    if is_guarded:  # The shards keep no record of such events, so the format shard alone would act.
        streams = [each.name for each in context.programs.layout.program.inputs if not each.is_window]
        inputs = [name for name in streams if "input" not in wanted or name in wanted["input"].to_pylist()]
        choices[FORMAT_SHARD] = replace(choices[FORMAT_SHARD], where=where | {"input": [*inputs, ""]}, all=False)

    async def ask(shard: str, own: Choice) -> dict[str, Any]:
        reply = await context.peers.ask(shard, f"/v1/admin/{kind}/{verb}", msgspec.json.encode(own), can_repeat=False)
        tally: dict[str, Any] = msgspec.json.decode(reply)
        for each in tally["outcomes"]:
            each |= {
                name: each[name] * len(shards) + shards.index(shard)
                for name in ("event", "retry")
                if each[name] is not None
            }
            if is_guarded and shard == FORMAT_SHARD and each["outcome"] == "skipped":
                each["reason"] += f", or {_COPIED}"
        return tally

    try:
        tallies = await together(ask(*each) for each in choices.items())
    except Refusal as refusal:
        told = "" if len(choices) == 1 or refusal.status == 400 else "Other shards may have done their part. "
        raise Refusal(refusal.status, f"{told}{refusal}") from None
    listed, counts = [each for tally in tallies for each in tally.pop("outcomes")], Counter[str]()
    for tally in tallies:
        counts.update(tally)
    return json_response({**counts, "outcomes": listed[:LISTED_MAX]})
