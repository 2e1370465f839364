"""A split program as one set of books: posts are divided among the shards, and reads are gathered from them.

What is gathered holds a whole commit of each shard, and is known by the sum of their numbers.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from postline.adapters.arrivals import Part
from postline.adapters.sharding import shards_of
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.layout import Layout
from postline.daemon.cluster.peers import together
from postline.daemon.cluster.portions import JobPart, Portion, Receipt, divided, whole
from postline.daemon.http.replies import Refusal
from postline.daemon.packing import packed, unpacked_table
from postline.daemon.query.limits import QueryError
from postline.daemon.query.messages import Need
from postline.daemon.query.standpoint import Standpoint
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element

Posted = dict[str, tuple[Receipt, pa.Array | None]]  # By shard, with the rows that it was sent unless it got all.


class Wanted(msgspec.Struct):
    fingerprint: str  # Of the shard's phase.
    windows: list[str]
    streams: dict[str, Need]
    keys: bytes | None = None  # As Arrow: the whole keys of the rows that are wanted of the one window.


class Given(msgspec.Struct):
    commit: int
    tables: dict[str, bytes]  # As Arrow.


async def post(context: Context, element: Element, part: Part, job: Callable[[str], JobPart] | None = None) -> Posted:
    """Raises Refusal. A job's part is the same on every shard, if the input is shared."""
    settings, peers = context.settings, context.peers
    if not element.common_key:
        portion = await run_on(context.background, partial(whole, element.name, part))
        notice = replace(portion, job=job and job(settings.head))
        receipts = await peers.call(settings.head, "/board", notice, dict[str, Receipt], can_repeat=bool(job))
        return {shard: (each, None) for shard, each in receipts.items()}
    key = [element.columns[n].name for n in element.common_key]
    portions = await run_on(context.background, partial(divided, element.name, part, key, settings.count))
    posted: Posted = {}

    async def send(shard: str, portion: Portion, rows: pa.Array) -> None:
        own = replace(portion, job=job and job(shard))
        posted[shard] = await peers.call(shard, "/portion", own, Receipt, can_repeat=bool(job)), rows

    try:
        await together(send(shard, *each) for shard, each in portions.items())
    except Refusal as refusal:
        if len(portions) == 1:
            raise
        reason = str(refusal).removesuffix(" Nothing in this request was posted.")
        raise Refusal(502, f"Some shards may have posted their records, and one has not. {reason}") from None
    return posted


def standpoint(context: Context) -> Standpoint:
    """The latest commits."""
    layout = context.programs.layout

    async def find(name: str, keys: pa.RecordBatch) -> tuple[int, pa.Table]:
        shards = holders(layout, name, keys)
        commit, tables = await _gather(context, layout, {shard: [name] for shard in shards}, {}, packed(keys))
        return commit, tables[name]

    async def source(windows: Collection[str], streams: Mapping[str, Need] = {}) -> tuple[int, Mapping[str, pa.Table]]:
        names = defaultdict(list)
        for name in (*windows, *streams):
            for shard in layout.holders_of(name):
                names[shard].append(name)
        return await _gather(context, layout, names, streams, None)

    return Standpoint(layout.program, source, Path(), "", context.background, find, source)


async def latest_commit(context: Context, name: str) -> int:
    """Of the shards that have an element."""
    layout = context.programs.layout
    return (await _gather(context, layout, {shard: [] for shard in layout.holders_of(name)}, {}, None))[0]


def holders(layout: Layout, name: str, values: pa.RecordBatch) -> list[str]:
    """The shards that may have the rows of an element with these values. There is at least one."""
    key = layout.split.key_of(name) if layout.split and layout.is_sharded(name) else None
    if not key or not values.num_rows or not set(key) <= set(values.column_names):
        return layout.holders_of(name)
    return [str(shard) for shard in sorted(set(shards_of(values, key, layout.settings.count).to_pylist()))]


async def _gather(
    context: Context, layout: Layout, names: Mapping[str, list[str]], streams: Mapping[str, Need], keys: bytes | None
) -> tuple[int, dict[str, pa.Table]]:
    async def ask(shard: str, own: list[str]) -> Given:
        windows, needs = [name for name in own if name not in streams], {n: streams[n] for n in own if n in streams}
        wanted = Wanted(layout.program_of(shard).fingerprint, windows, needs, keys)
        return await context.peers.call(shard, "/rows", wanted, Given)

    try:
        replies = await together(ask(*each) for each in names.items())
    except Refusal as refusal:
        raise QueryError(str(refusal), refusal.status) from None
    tables = defaultdict(list)
    for reply in replies:
        for name, rows in reply.tables.items():
            tables[name].append(unpacked_table(rows))
    return sum(reply.commit for reply in replies), {name: pa.concat_tables(each) for name, each in tables.items()}
