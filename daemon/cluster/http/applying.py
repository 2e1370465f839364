"""`apply` in a cluster: every shard tries the program, and only if all can take it does it become the cluster's.

From then on each shard's owner goes on to it by itself, so a crash or a caller who leaves does not call it off.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext

import msgspec
from aiohttp import web

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.layout import Layout
from postline.daemon.cluster.owner import Owner, configuration_of
from postline.daemon.cluster.programs import layout_of
from postline.daemon.configuration import Configuration
from postline.daemon.errors import UserError
from postline.daemon.history.differences import WindowDifference
from postline.daemon.history.reports import Report
from postline.daemon.http.admin.apply import Asked, read_program, report_on
from postline.daemon.http.replies import Refusal
from postline.views.faults import ProgramError
from postline.views.plan.program import Access
from postline.views.split.places import Place

_DIGITS = 80  # Enough to add totals of 38 exactly.


async def apply(context: Context, head: Owner, request: web.Request) -> web.StreamResponse:
    asked, configuration = await read_program(request, context.programs.configure)
    return await report_on(request, _apply(context, head, asked, configuration), lambda: head.service.reviser.activity)


async def trial(context: Context, owner: Owner, body: bytes) -> Report | str:
    """A dry run on one shard."""
    asked = msgspec.msgpack.decode(body, type=Asked)
    try:
        whole = await asyncio.to_thread(context.programs.configure, asked.files)
        return await owner.service.reviser.apply(
            configuration_of(owner.shard, whole, context), asked.history, is_dry=True
        )
    except (ProgramError, UserError, OSError) as error:
        return str(error)


async def outcome(context: Context, owner: Owner, body: bytes) -> Report | str | None:
    await context.programs.refresh()
    return await owner.outcome(msgspec.msgpack.decode(body, type=str))


async def _apply(context: Context, head: Owner, asked: Asked, configuration: Configuration) -> Report:
    layout = layout_of(configuration)
    if faults := [*_moves(context.programs.layout, layout)]:
        raise UserError("\n".join(faults))
    if asked.dry_run or layout.split:
        reports = await _ask_all(context, "/trial", asked)
        if refusals := [each for each in reports.values() if isinstance(each, str)]:
            raise UserError("\n".join(dict.fromkeys(refusals)))
        if asked.dry_run:
            return _merged(layout, reports)
    switching = asyncio.create_task(_switch(context, head, asked, configuration))
    switching.add_done_callback(lambda task: task.cancelled() or task.exception())
    return await asyncio.shield(switching)


async def _switch(context: Context, head: Owner, asked: Asked, configuration: Configuration) -> Report:
    async with head.in_turn:  # Or a shard that is late would drop a new column from a post to the board.
        applied = await context.programs.add(configuration, asked.history)
        try:
            reports = await _ask_all(context, "/outcome", applied.id)
        except UserError as error:
            raise UserError(f"Every shard will go on to the new program, but one has yet to. {error}") from None
        refusals = {shard: each for shard, each in reports.items() if isinstance(each, str)}
        if len(refusals) == len(reports):
            await context.programs.withdraw(applied)
            raise UserError("\n".join(dict.fromkeys(refusals.values())))
    if refusals:
        told = "\n".join(f"Shard {shard}: {reason}" for shard, reason in refusals.items())
        raise UserError(f"Only some shards run the new program. Apply one that all can take, such as the old.\n{told}")
    return _merged(layout_of(configuration), reports)


async def _ask_all(context: Context, path: str, content: object) -> dict[str, Report | str | None]:
    try:
        return await context.peers.call_each(context.settings.shards, path, content, Report | str | None)
    except Refusal as refusal:
        raise UserError(str(refusal)) from None


def _moves(old: Layout, new: Layout) -> Iterator[str]:
    """Neither events nor what has been published can move to another shard."""
    if not (old.split and new.split):
        return
    for element in (
        each for each in old.program.elements if each.access is not Access.LOCAL and new.program.find(each.name)
    ):
        name = element.name
        keys = ([column.lower() for column in each.keys.get(name, ())] for each in (old.split, new.split))
        if next(keys) != next(keys):
            yield f"The common key of {name} has changed, but its records lie on the shards that the old one chose."
        elif old.is_sharded(name) != new.is_sharded(name):
            yield f"{name} would move between the shards and the format phase. Give the new view a new name."


def _merged(layout: Layout, outcomes: dict[str, Report | str | None]) -> Report:
    """A shard that changed hands meanwhile has no report, and the others' would mislead. Merged totals change later."""
    reports = {shard: each for shard, each in outcomes.items() if isinstance(each, Report)}
    order = {element.name: place for place, element in enumerate(layout.program.elements)}
    if len(reports) < len(outcomes):
        raise UserError("The new program is live, but its report was lost as a shard changed hands.")

    def names(field: str) -> list[str]:
        """In the program's order, and without the partials."""
        found = {name for report in reports.values() for name in getattr(report, field) if not name.startswith("_")}
        return sorted(found, key=lambda name: (order.get(name, len(order)), name))

    def own(name: str) -> list[Report]:
        return [reports[shard] for shard in layout.holders_of(name) if shard in reports]

    places = layout.split.places if layout.split else {}
    windows = [name for name in names("windows") if places.get(name) is not Place.MERGED]
    commits = [report.commit for report in reports.values() if report.commit is not None]
    return Report(
        sum(commits) if commits else None,
        max(report.version for report in reports.values()),
        names("added"),
        names("changed"),
        names("removed"),
        sum(report.events_replayed for report in reports.values()),
        {name: _sum(parts) for name in windows if (parts := [r.windows[name] for r in own(name) if name in r.windows])},
        {name: _counted([report.streams.get(name, {}) for report in own(name)]) for name in names("streams")},
    )


def _counted(counts: Sequence[dict[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return dict(total)


def _sum(parts: Sequence[WindowDifference]) -> WindowDifference:
    def total(column: str, side: int) -> str | None:
        texts = [text for part in parts if column in part.totals and (text := part.totals[column][side]) is not None]
        with localcontext(prec=_DIGITS):
            return (texts[0] if len(texts) == 1 else format(sum(map(Decimal, texts)), "f")) if texts else None

    counts = (sum(each) for each in zip(*(msgspec.structs.astuple(part)[:-1] for part in parts), strict=True))
    before, after, added, changed, removed = counts
    totals = {column: (total(column, 0), total(column, 1)) for part in parts for column in part.totals}
    return WindowDifference(before, after, added, changed, removed, totals)
