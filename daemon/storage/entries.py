"""How an Entry is spelled as a frame: its notes, and its parts by name."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from postline.daemon.entry import Entry
from postline.daemon.history.revision import decoded, encoded
from postline.daemon.register import EVIDENCE
from postline.views.events import ANSWERS, Events, Posting, Time

_INPUT, _STREAM, _DELETED, _RECALLED = "input/", "stream/", "deleted/", "recalled/"
_GENERATED, _WITHDRAWALS, _DROPPED, _WOKEN = "generated_rejects", "withdrawals", "dropped/", "woken"
_RETRIES = "retries"
_EXIT_CALLS = "exit_calls"
_EMPTY = {"answers": ANSWERS.empty_table(), "refusals": ANSWERS.empty_table(), "evidence": EVIDENCE.empty_table()}


def notes_of(entry: Entry) -> dict[str, Any]:
    ignored = {name: count for name, count in entry.ignored_fields.items() if count}
    time = entry.events.time
    notes = {"time_us": time.now, "first_event": entry.posting.first_event, "ignored_fields": ignored}
    if time.elapsed or time.bound is not None or time.is_final:
        notes["clocks"] = time.elapsed, time.bound, time.is_final
    if entry.revision:
        notes["revision"] = encoded([entry.revision])
    if entry.adjusted is not None:
        notes["adjusted"] = entry.adjusted
    if entry.spilled:
        notes["spilled"] = entry.spilled
    if entry.is_followed:
        notes["is_followed"] = True
    return notes


def parts_of(entry: Entry) -> Iterator[tuple[str, pa.RecordBatch]]:
    for name, records in entry.events.records.items():
        yield _INPUT + name, records
    for name, recalled in entry.events.recalled.items():
        yield _RECALLED + name, pa.record_batch({"entry": recalled})
    for name, dropped in entry.events.dropped.items():
        yield _DROPPED + name, pa.record_batch({"event": dropped})
    if entry.events.woken is not None:
        yield _WOKEN, pa.record_batch({"event": entry.events.woken})
    if entry.events.order is not None:
        yield "order", pa.record_batch({"input": entry.events.order})
    tables = {
        _GENERATED: entry.posting.generated_rejects,
        _RETRIES: entry.posting.retries,
        _EXIT_CALLS: entry.posting.exit_calls,
        _WITHDRAWALS: entry.withdrawals,
        "answers": entry.posting.answers,
        "refusals": entry.refusals,
        "evidence": entry.evidence,
        **{_STREAM + name: table for name, table in entry.streams.items()},
        **{_DELETED + name: table for name, table in entry.posting.deletions.items()},
    }
    for name, table in tables.items():
        if table is not None and table.num_rows:
            yield from ((name, batch) for batch in table.to_batches())


def input_part(name: str) -> str:
    return _INPUT + name


def stream_part(name: str) -> str:
    return _STREAM + name


def outbound_parts(output: str) -> tuple[str, str]:
    return _STREAM + output, _DELETED + output


def is_replayed(part: str) -> bool:
    return not part.startswith((_STREAM, _DELETED))


def entry_from(notes: Mapping[str, Any], parts: Mapping[str, list[pa.RecordBatch]]) -> Entry:
    """An entry as a replay needs it, without its streams and deletions."""
    recalled = {name: batch["entry"] for name, batch in _under(_RECALLED, parts).items()}
    time = Time(notes["time_us"], *notes.get("clocks", ()))
    dropped = {name: batch["event"] for name, batch in _under(_DROPPED, parts).items()}
    order, woken = (parts[name][0].column(0) if name in parts else None for name in ("order", _WOKEN))
    events = Events(_under(_INPUT, parts), order, time, recalled, dropped, woken)
    tables = {name: pa.Table.from_batches(parts[name]) if name in parts else none for name, none in _EMPTY.items()}
    generated, retries, calls, withdrawals = (
        pa.Table.from_batches(parts[name]) if name in parts else None
        for name in (_GENERATED, _RETRIES, _EXIT_CALLS, _WITHDRAWALS)
    )
    posting = Posting(notes["first_event"], tables["answers"], {}, {}, generated, retries, calls)
    spilled = notes.get("spilled", ())
    return Entry(
        events,
        posting,
        tables["refusals"],
        tables["evidence"],
        notes["ignored_fields"],
        spilled=spilled,
        withdrawals=withdrawals,
        revision=decoded(notes["revision"])[0] if "revision" in notes else None,
        adjusted=notes.get("adjusted"),
        is_followed="is_followed" in notes,
    )


def _under(prefix: str, parts: Mapping[str, list[pa.RecordBatch]]) -> dict[str, pa.RecordBatch]:
    return {name.removeprefix(prefix): batches[0] for name, batches in parts.items() if name.startswith(prefix)}
