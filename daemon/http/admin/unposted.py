"""`POST /v1/admin/{rejects,parked}/{retry,drop}`. The chosen events go in several commits if they are many."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.daemon.commit_loop import Stopping
from postline.daemon.corrections import Correction, retry_of
from postline.daemon.entry import Entry
from postline.daemon.http.filters import Filter, parse_filter
from postline.daemon.http.listings import Kind, Listing, filterable
from postline.daemon.http.replies import Refusal, json_response, parse_body, read_body
from postline.daemon.interventions import Intervention
from postline.daemon.service import Service
from postline.daemon.surroundings import run_on
from postline.views.events import Code, Outcome

LISTED_MAX = 1_000
CHOICE_BYTES_MAX = 16 << 20
_COMMIT_EVENTS_MAX = 1024  # A retry may have to fetch each id from disk, and posting waits meanwhile.
_CORRECTED_BYTES_MAX = 16 << 20  # That a correction adds to one commit.


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    events: list[int] = []
    where: dict[str, str | int | list[str | int]] = {}
    all: bool = False
    values: dict[str, msgspec.Raw] | None = None
    record: dict[str, msgspec.Raw] | None = None


class _Listed(msgspec.Struct):
    event: int
    outcome: str
    code: str | None = None
    reason: str | None = None
    retry: int | None = None  # The number of the event that it became.


class _Tally:
    def __init__(self, commit: int, is_retry: bool, named: list[int]) -> None:
        self.commit, self._is_retry, self._unseen = commit, is_retry, set(named)
        outcomes = [outcome.name.lower() for outcome in Outcome] if is_retry else ["dropped"]
        self.counts, self.listed = Counter(dict.fromkeys([*outcomes, "skipped"], 0)), list[_Listed]()

    def note(self, each: _Listed) -> None:
        self._unseen.discard(each.event)
        self.counts[each.outcome] += 1
        if each.outcome not in ("posted", "dropped") and len(self.listed) < LISTED_MAX:
            self.listed.append(each)

    def add(self, entry: Entry, page: pa.Table) -> None:
        if entry.events.woken is not None:
            answers = {each["event"]: each for each in entry.answers.to_pylist()}
            reasons = dict(zip(page["event"].to_pylist(), page["reason"].to_pylist(), strict=True))
            for event in entry.events.woken.to_pylist():
                self.note(_answered(event, answers.get(event), _Listed(event, "parked", reason=reasons[event])))
        elif entry.withdrawals is not None:
            answers = {each["event"]: each for each in entry.answers.to_pylist()}  # The last, if it parked and posted.
            for retry, event in enumerate(entry.withdrawals["event"].to_pylist(), entry.posting.first_event):
                plain = _Listed(event, "posted", retry=retry) if self._is_retry else _Listed(event, "dropped")
                self.note(_answered(event, answers.get(retry) if self._is_retry else None, plain))

    def reply(self, why_unseen: str) -> dict[str, object]:
        for event in sorted(self._unseen):
            self.note(_Listed(event, "skipped", reason=why_unseen))
        return {"commit": self.commit, **self.counts, "outcomes": self.listed}


def _answered(event: int, answer: dict[str, Any] | None, otherwise: _Listed) -> _Listed:
    if answer is None:
        return otherwise
    code = answer["code"] and Code(answer["code"]).name.lower()
    return _Listed(event, Outcome(answer["outcome"]).name.lower(), code, answer["reason"], otherwise.retry)


async def intervene(kind: Kind, is_retry: bool, service: Service, request: web.Request) -> web.Response:
    loop, body = service.loop, await read_body(request, CHOICE_BYTES_MAX, "Choose by a filter, or in several calls.")
    choice, wanted = await run_on(loop.executors.background, partial(read_choice, kind, is_retry, body))
    fields = choice.values if choice.record is None else choice.record
    correction = None if fields is None else Correction(fields, is_whole=choice.record is not None)
    listing = await Listing.begin(loop, kind)
    tally = _Tally(listing.commit, is_retry, choice.events)

    def draw_up(page: pa.Table) -> Intervention:
        if not is_retry or (kind == "parked" and not correction):
            return Intervention({}, chosen=page, is_retry=is_retry)
        intervention, unfit = retry_of(service.program, listing.filed, page, correction)
        for event, reason in unfit.items():
            tally.note(_Listed(event, "skipped", reason=reason))
        return intervention

    async for whole_page in listing.pages(wanted):
        for page in _cut(whole_page, sum(map(len, (fields or {}).values()))):
            intervention = await run_on(loop.executors.background, partial(draw_up, page))
            if intervention.chosen.num_rows:
                try:
                    tally.commit, entry = await (await loop.submit(intervention))
                except Stopping:
                    raise Refusal(503, f"It is stopping, after {tally.counts.total():,} of those events.") from None
                await run_on(loop.executors.background, partial(tally.add, entry, page))
    state = "rejected" if kind == "rejects" else "parked"
    return json_response(tally.reply(f"it is not {state} now" + (", or does not pass the filter" * bool(choice.where))))


def _cut(page: pa.Table, added_bytes: int) -> Iterator[pa.Table]:
    step = min(_COMMIT_EVENTS_MAX, _CORRECTED_BYTES_MAX // (added_bytes + 1) + 1)
    return (page.slice(start, step) for start in range(0, page.num_rows, step))


def read_choice(kind: Kind, is_retry: bool, body: bytes) -> tuple[Choice, Filter]:
    choice = parse_body(body, Choice, "The body is not a choice of events")
    where = {name: each if isinstance(each, list) else [each] for name, each in choice.where.items()}
    for is_wrong, message in (
        (bool(choice.events or where) == choice.all, "Choose by `events`, by `where`, or else with `all`."),
        (not all(where.values()), "Each column in `where` needs a value."),
        (choice.events and "event" in map(str.lower, where), "Give the events' numbers in `events` alone."),
        (not is_retry and (choice.values, choice.record) != (None, None), "Only a retry takes corrections."),
        (None not in (choice.values, choice.record), "Give corrected `values` or a whole `record`, not both."),
        (choice.record is not None and len(choice.events) != 1, "A whole record replaces one event. Give its number."),
    ):
        if is_wrong:
            raise Refusal(400, message)
    pairs = [(name, str(value)) for name, values in where.items() for value in values]
    pairs += [("event", str(event)) for event in choice.events]
    return choice, parse_filter(filterable(kind), pairs)
