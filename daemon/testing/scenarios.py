"""Runs a scenario's steps on a driver, from empty, until one fails. Values are compared as the API spells them."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from postline.adapters.formats import encode
from postline.daemon.errors import UserError
from postline.daemon.register import PARKED_COLUMNS, REJECT_COLUMNS, as_text
from postline.daemon.testing.driver import Driver
from postline.daemon.testing.steps import Act, Cell, Look, Post, StepFailed, read_steps, spell
from postline.views.faults import did_you_mean
from postline.views.plan.types import Column

_ROWS_SHOWN_MAX = 20


class ScenarioFailed(AssertionError):
    """The message starts with the file and the line."""


def run_scenario(driver: Driver, path: Path) -> None:
    """Reset the driver and run the file. Raises ScenarioFailed."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ScenarioFailed(f"{path}:1: This is not UTF-8 text: {error.reason} at byte {error.start}.") from None
    driver.reset()
    try:
        for step in read_steps(text):
            try:
                match step:
                    case Post():
                        _post(driver, step)
                    case Look():
                        _look(driver, step)
                    case Act():
                        step.perform(driver)
            except UserError as error:
                raise StepFailed(step.line, str(error)) from None
    except StepFailed as failure:
        raise ScenarioFailed(f"{path}:{failure.line}: {failure}") from None


def _post(driver: Driver, step: Post) -> None:
    [verdict] = driver.post(step.input, step.record)
    if step.verdict not in (verdict.outcome, str(verdict)):
        got = f"{verdict}: {verdict.reason}" if verdict.reason else str(verdict)
        raise StepFailed(step.line, f"This record got another verdict.\n  wanted: {step.verdict}\n  got:    {got}")


def _look(driver: Driver, step: Look) -> None:
    columns, table = _read(driver, step.source)
    spellings = {column.name.lower(): column.name for column in columns}
    for name in step.columns:
        if name.lower() not in spellings:
            hint = did_you_mean(name, spellings.values()) or f" It has {', '.join(spellings.values())}."
            raise UserError(f"{step.source} has no column {name}.{hint}")
    names = [spellings[name.lower()] for name in step.columns]
    rows = (json.loads(row, parse_int=str, parse_float=str) for row in encode.json_rows(columns, table).to_pylist())
    wanted, got = Counter(step.rows), Counter(tuple(_cell(row[name]) for name in names) for row in rows)
    if wanted != got:
        lines = [f"{step.source} holds other rows of {' | '.join(names)}."]
        lines += [*_listing("wanted:", wanted - got), *_listing("got:", got - wanted)]
        if agreed := (wanted & got).total():
            lines.append(f"  besides {agreed:,} as wanted")
        raise StepFailed(step.line, "\n".join(lines))


def _read(driver: Driver, source: str) -> tuple[Sequence[Column], pa.Table]:
    if source == "/rejects":
        return REJECT_COLUMNS, as_text(driver.books.rejects())
    if source == "/parked":
        return PARKED_COLUMNS, as_text(driver.books.parked())
    table = driver.table(source)
    return driver.program[source].visible_columns, table


def _cell(value: str | bool | None) -> Cell:
    return json.dumps(value) if isinstance(value, bool) else value


def _listing(title: str, rows: Counter[tuple[Cell, ...]]) -> list[str]:
    lines = sorted(" | ".join(map(spell, row)) for row in rows.elements()) or ["(nothing more)"]
    if len(lines) > _ROWS_SHOWN_MAX:
        lines[_ROWS_SHOWN_MAX:] = [f"(and {len(lines) - _ROWS_SHOWN_MAX:,} more)"]
    return [f"  {'' if number else title:<8}{line}" for number, line in enumerate(lines)]
