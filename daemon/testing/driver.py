"""The test driver: a program on the service's own decoder, engine and books, with a clock that only the test moves.

It leaves out the log, the adapters and postline.toml.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from postline.adapters.arrivals import Arrival, Part
from postline.adapters.formats import decoder, split_lines
from postline.daemon.batch import input_named
from postline.daemon.books import Books
from postline.daemon.configuration import import_exits, load_program
from postline.daemon.entry import Entry
from postline.daemon.errors import UserError
from postline.daemon.register import as_text
from postline.views.engine import Engine
from postline.views.events import Code, Outcome, Time
from postline.views.faults import did_you_mean
from postline.views.locals import CannotShow, can_show, why_hidden, window_reader, with_local_streams
from postline.views.plan.program import Access, Element, Program
from postline.views.sql import compile_program

# Later than any time that a test's records are likely to hold, since a time in the future moves no clock.
START = datetime(2100, 1, 1, tzinfo=UTC)
_EPOCH, _END = datetime(1970, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

Record: TypeAlias = Mapping[str, object] | str | bytes
Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    """What became of one event. As text it is the outcome and any code: "posted", "rejected check_failed"."""

    event: int
    outcome: str = "posted"
    code: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return f"{self.outcome} {self.code}" if self.code else self.outcome


class Driver:
    """`program` is a folder as a Path, SQL as text, or a compiled Program. `options` are those of an Engine.

    Raises ProgramError if it does not compile, and UserError for a name that cannot be posted to or read.
    """

    def __init__(self, program: Path | str | Program, *, show_local: bool = False, **options: Any) -> None:
        if isinstance(program, Path):
            program = load_program(program)
        elif isinstance(program, str):
            program = compile_program({"views.sql": program})
        self.program, self._show_local = with_local_streams(program) if show_local else program, show_local
        import_exits(program)
        self._options = options
        self._decoder = cache(decoder)
        self.books = self._new_books()
        self._spare: Books | None = None
        self._empty = self.books.snapshot()
        self._forget()

    def _new_books(self) -> Books:
        return Books(self.program, Engine(self.program, **self._options))

    def _forget(self) -> None:
        self.now = START
        self.retried: list[Verdict] = []  # The parked events that the last call posted or rejected.
        self.entry: Entry | None = None  # All that the last call did, as Arrow.
        self._streams: dict[str, list[pa.Table]] = {}

    @property
    def engine(self) -> Engine:
        return self.books.engine

    def post(self, name: str, *records: Record) -> list[Verdict]:
        """Post one batch, and give each record's verdict. A record is a dict; text or bytes are JSON Lines."""
        element = input_named(self.program, name)
        messages, lines = split_lines(b"\n".join(map(_as_json, records)))

        def positions(rows: pa.Array) -> pa.Array:
            return pa.array([f"test:{line}" for line in lines.take(rows).to_pylist()], pa.string())

        part = Part(self._decoder(element).decode(messages), messages.take, positions)
        return self._pass({element.name: part})

    def set_time(self, moment: datetime | str) -> None:
        """Move the wall clock to a time, which is UTC unless it has an offset. Only a first step can put it back."""
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        moment = moment.replace(tzinfo=moment.tzinfo or UTC)
        if self.entry is None:
            self.now = _EPOCH
        self.advance(moment - self.now)

    def advance(self, duration: timedelta) -> None:
        """Let time pass, in one tick."""
        if duration < timedelta():
            raise UserError(f"The clock shows {self.now.isoformat()} and cannot go back. Set it before anything else.")
        if duration > _END - self.now:
            raise UserError("The clock cannot pass the year 9999.")
        self.now += duration
        self._pass({}, elapsed=duration // _MICROSECOND)

    def finish(self) -> None:
        """Close every time bucket, as the end of `postline batch` does."""
        self._pass({}, is_final=True)

    def restart(self) -> None:
        """Go on from a snapshot, in another engine. Two take turns, so only the first restart compiles."""
        snapshot = self.books.snapshot()
        self.books, self._spare = self._spare or self._new_books(), self.books
        self.books.restore(snapshot)

    def reset(self) -> None:
        """Forget every event and put the clock back, without compiling again."""
        self.books.restore(self._empty)
        self._forget()

    def table(self, name: str) -> pa.Table:
        """A window's rows, in no order; or all an output stream's records so far, in order, each with its `_event`."""
        element = self._readable(name)
        names = [column.name for column in element.visible_columns]
        if element.is_window:
            try:
                return window_reader(self.engine, element.name)().select(names)
            except CannotShow as error:
                raise UserError(str(error)) from None
        schema = pa.schema([*(column.arrow for column in element.visible_columns), ("_event", pa.int64())])
        tables = [table.select(schema.names) for table in self._streams.get(element.name, ())]
        return pa.concat_tables(tables) if tables else schema.empty_table()

    def rows(self, name: str) -> list[Row]:
        """A window's rows, sorted by their columns with NULLs last; or an output stream's records so far, in order."""
        table = self.table(name)
        if not self.program[name].is_window:
            return list(table.drop_columns("_event").to_pylist())
        return sorted(table.to_pylist(), key=lambda row: [(value is None, value) for value in row.values()])

    def rejects(self) -> list[Row]:
        """As `postline rejects` lists them."""
        return list(as_text(self.books.rejects()).to_pylist())

    def parked(self) -> list[Row]:
        """As `postline parked` lists them."""
        return list(as_text(self.books.parked()).to_pylist())

    def _pass(self, parts: Mapping[str, Part], elapsed: int = 0, is_final: bool = False) -> list[Verdict]:
        time = Time((self.now - _EPOCH) // _MICROSECOND, elapsed, is_final=is_final)
        self.entry = entry = self.books.post(Arrival(parts), time)
        for name, records in entry.posting.streams.items():
            self._streams.setdefault(name, []).append(records)
        verdicts = [Verdict(entry.posting.first_event + row) for row in range(len(entry.events))]
        self.retried = []
        for answer in entry.answers.to_pylist():
            code = Code(answer["code"]).name.lower() if answer["code"] else None
            verdict = Verdict(answer["event"], Outcome(answer["outcome"]).name.lower(), code, answer["reason"])
            if answer["row"] is None:
                self.retried.append(verdict)
            else:
                verdicts[answer["row"]] = verdict
        return verdicts

    def _readable(self, name: str) -> Element:
        if (element := self.program.find(name)) is None:
            names = [each.name for each in self.program.elements if each.part_of is None]
            raise UserError(f"There is no window or view {name}.{did_you_mean(name, names)}")
        if element.access is Access.LOCAL and not (self._show_local and can_show(element)):
            raise UserError(why_hidden(element))
        if element.access is Access.INPUT and not element.is_window:
            raise UserError(f"{element.name} is an input stream, so it keeps no rows. Read a view of it.")
        return element


def _as_json(record: Record) -> bytes:
    if isinstance(record, bytes):
        return record
    return (record if isinstance(record, str) else json.dumps(dict(record), default=_as_text)).encode()


def _as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a record cannot hold a {type(value).__name__}")
