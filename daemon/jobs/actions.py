"""One attempt at what a step does. It fills in the step's report, and raises StepFailure, UserError or OSError."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Part
from postline.adapters.files.names import label
from postline.adapters.files.output_folder import OutputFolder
from postline.adapters.files.reading import InputFile
from postline.adapters.files.settings import Input
from postline.adapters.formats.blocks import FileError
from postline.adapters.ordering import in_key_order
from postline.adapters.settings import input_of, output_of, parse
from postline.daemon.jobs import sql
from postline.daemon.jobs.command_log import CommandLog
from postline.daemon.jobs.commands import Command, command_of, execute
from postline.daemon.jobs.conditions import Conditions, untrue_rows
from postline.daemon.jobs.failures import StepFailure, UnknownEnd
from postline.daemon.jobs.inbox import Version, digest_of, version_of
from postline.daemon.jobs.ledger import Tally
from postline.daemon.jobs.reports import StepReport
from postline.daemon.jobs.runs import Run
from postline.daemon.jobs.settings import Job, Step, Wait
from postline.daemon.jobs.values import FILE, Values, fault_of, filled, filled_path, with_texts
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.surroundings import run_on, seen_through
from postline.views.plan.program import Element

_LOG_SECONDS = 1.0
_CONNECTION_LOST = 255  # As ssh exits.


class Attempt:
    def __init__(self, job: Job, run: Run, step: Step, report: StepReport, values: Values, place: Workplace) -> None:
        self._job, self._kind, self._table, self._report = job, step.kind, step.table, report
        self._values, self._token, self._log_name = values, run.token_of(step.path), run.log_name(step.path)
        self._trigger, self._place, self._ledger = run.file, place, place.ledger

    async def make(self) -> None:
        """If it leaves errors in the report, the step has completed with them."""
        actions = {
            "load": self._load,
            "post": self._post,
            "export": self._export,
            "run": self._run,
            "check": self._check,
            "query": self._query,
        }
        if self._kind in actions:
            await actions[self._kind]()

    async def _load(self) -> None:
        table, folder, do = self._table, self._job.folder, self._place.do
        input, path = input_of(self._ledger.program, table.into), filled_path(folder, table.load, self._values)
        if not await do(path.is_file):
            raise StepFailure(f"There is no file {label(path)}. To wait for it, set wait.file.")
        has_settled = self._trigger and self._trigger.version == await do(partial(version_of, path))
        if table.wait.file != table.load and not has_settled:
            finished = Conditions(self._job, Wait(file=table.load), self._values, self._place, "")
            await finished.meet(partial(setattr, self._report, "held_by"))
            self._report.held_by = None
        version = await do(partial(version_of, path))
        file = await do(partial(InputFile, input, path, parse(table.reading, Input, folder)))
        digest, proof = await do(partial(digest_of, path)), _parts(file, version)
        if self._trigger and path.absolute() == Path(self._values[FILE]) and digest != self._trigger.digest:
            raise StepFailure(f"{label(path)} has changed since it started this run. As it is now, it starts another.")
        while await do(partial(next, proof, None)):  # Its end may show that it cannot be read, and then none posts.
            pass
        self._tell(await self._ledger.post(self._token, digest, input, _parts(file, version)), file.notes)

    async def _post(self) -> None:
        input, position = input_of(self._ledger.program, self._table.post), pa.array([f"job {self._token.step}"])
        record = with_texts(self._table.record, lambda v: filled(v, self._values) if isinstance(v, str) else v)

        def parts() -> Iterator[Part]:
            messages, _ = formats.split_lines(msgspec.json.encode(record))
            yield Part(formats.decoder(input).decode(messages), messages.take, position.take)

        self._tell(await self._ledger.post(self._token, 0, input, parts()), [])

    def _tell(self, tally: Tally, notes: list[str]) -> None:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in tally.counts.items())
        self._report.summary = "; ".join([counts, *dict.fromkeys(notes)])
        self._report.errors = tally.reasons + [
            f"{tally.counts[outcome]:,} {outcome}: see `postline {command}`."
            for outcome, command in (("rejected", "rejects"), ("parked", "parked"))
            if tally.counts[outcome]
        ]

    async def _export(self) -> None:
        view = output_of(self._ledger.program, self._table.export)
        path = filled_path(self._job.folder, self._table.to, self._values)
        if view.is_window and not self._table.where:
            commit, rows = await self._ledger.rows(view)
        else:
            commit, lines = await self._ledger.query(sql.selection(view, self._table.where), self._values)
            rows = await self._place.do(partial(_decoded, view, lines))
        path = await self._place.do(partial(_write, view, rows, path))
        self._report.summary = f"{rows.num_rows:,} rows at commit {commit} to {label(path)}"

    async def _check(self) -> None:
        commit, lines = await self._ledger.query(self._table.check, self._values)
        if untrue := await self._place.do(partial(untrue_rows, lines)):
            raise StepFailure(*(f"At commit {commit} the check gives {row}" for row in untrue))
        self._report.summary = f"true at commit {commit}"

    async def _query(self) -> None:
        commit, lines = await self._ledger.query(self._table.query, self._values)
        if (count := lines.count(b"\n")) != 1:
            raise StepFailure(f"The query must give one row, and gives {count:,}.")
        cells = {name.lower(): bytes(c) for name, c in msgspec.json.decode(lines, type=dict[str, msgspec.Raw]).items()}
        given = {name: cell for name, cell in cells.items() if cell != b"null"}
        texts = {name: msgspec.json.decode(c) if c.startswith(b'"') else c.decode() for name, c in given.items()}
        self._give(texts, "The query gives NULL for {0}.")
        self._report.summary = f"read at commit {commit}"

    async def _run(self) -> None:
        table, report = self._table, self._report
        log, stop = CommandLog(table.error_patterns, table.ignore_patterns, table.gives), threading.Event()
        work = partial(self._execute, command_of(self._job, table, self._values), log, stop)
        with ThreadPoolExecutor(1, "command") as thread:  # Of its own, since it may take hours.
            try:
                status = await seen_through(run_on(thread, work), stop.set)
            finally:
                more = log.error_count - len(log.errors)
                report.errors = log.errors + [f"{more:,} more lines of the log match."] * bool(more)
        report.summary = f"exited {status}" if status >= 0 else f"was ended by a signal: {signal.strsignal(-status)}"
        if table.via and (status < 0 or status == _CONNECTION_LOST):
            raise UnknownEnd(f"{table.via[0]} {report.summary}, so the connection may have been lost.")
        if status:
            last_words = f" Its last line is: {log.last_line}" if log.last_line and not log.errors else ""
            raise StepFailure(f"The command {report.summary}.{last_words}")
        self._give(log.values, "The command printed no line {0}=VALUE.")

    def _execute(self, command: Command, log: CommandLog, stop: threading.Event) -> int:
        store, clock, name = self._place.store, self._place.clock, (self._job.name, self._log_name)
        if self._report.attempts > 1:
            earlier = (store.read(*name) or b"").rstrip(b"\n")
            log.keep(earlier + f"\n[postline: attempt {self._report.attempts}]\n".encode())
        written_at, is_written = clock.steady() - _LOG_SECONDS, True

        def take(output: bytes) -> None:
            nonlocal is_written
            log.add(output)
            is_written = False

        def write_if_due() -> None:
            nonlocal written_at, is_written
            if not is_written and clock.steady() - written_at >= _LOG_SECONDS:
                with suppress(OSError):  # That is no reason to end the command.
                    store.write(*name, log.content())
                written_at, is_written = clock.steady(), True

        try:
            status = execute(command, take, write_if_due, stop)
        except OSError as error:
            raise StepFailure(f"{command.words[0]} cannot be run: {error.strerror}.") from None
        log.add(b"")
        try:
            store.write(*name, log.content())
        except OSError as error:
            log.errors.append(f"The log cannot be kept: {error}")
            log.error_count += 1
        return status

    def _give(self, found: Values, if_missing: str) -> None:
        for name in self._table.gives:
            if fault := fault_of(name, found[name]) if name in found else if_missing.format(name):
                raise StepFailure(fault)
        self._report.values = {name: found[name] for name in self._table.gives}


def _parts(file: InputFile, version: Version) -> Iterator[Part]:
    for part, _ in file.parts():
        if version_of(file.path) != version:
            raise FileError(f"{label(file.path)} changed while it was being read.")
        yield part


def _decoded(view: Element, lines: bytes) -> pa.Table:
    decoded = formats.decoder(view).decode(formats.split_lines(lines)[0])
    if decoded.refusals.num_rows:
        raise StepFailure(f"A row cannot be exported: {decoded.refusals['reason'][0].as_py()}")
    return pa.table(decoded.records)


def _write(view: Element, rows: pa.Table, path: Path) -> Path:
    with OutputFolder(path.parent, path.suffix[1:]) as folder:
        folder.create(path.stem, view.visible_columns).write(in_key_order(view, rows) if view.is_window else rows)
        folder.publish()
    return folder.path_of(path.stem)
