"""A scenario file as a list of steps. A step starts in the first column, and indented lines belong to it.

> INPUT {json} [-> OUTCOME [CODE]]     post a record, which must get that verdict, or else `posted`
? NAME: column | column                a view, /rejects or /parked must hold these rows and no others
    value | value
! time MOMENT, ! advance 2 days        move the clock
! restart, ! finish
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import TypeAlias

from postline.daemon.testing.driver import Driver
from postline.views.events import Code, Outcome
from postline.views.faults import did_you_mean

Cell: TypeAlias = str | None

_VERDICTS = [*(each.name.lower() for each in Outcome), *(f"rejected {each.name.lower()}" for each in Code)]
_UNITS = ("microsecond", "millisecond", "second", "minute", "hour", "day", "week")
_CELL = re.compile(r"\s*+(?:'((?:[^']|'')*+)'\s*+|([^|]*+))\|")


class StepFailed(Exception):
    """A step could not be read, or did not give what it wanted."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Post:
    line: int
    input: str
    record: str
    verdict: str


@dataclass(frozen=True)
class Look:
    line: int
    source: str
    columns: list[str]
    rows: list[tuple[Cell, ...]]


@dataclass(frozen=True)
class Act:
    line: int
    perform: Callable[[Driver], None]


Step: TypeAlias = Post | Look | Act


def read_steps(text: str) -> list[Step]:
    steps: list[Step] = []
    for (line, head), *more in _paragraphs(text):
        sign, rest = head[0], head[1:].strip()
        if sign == "?":
            steps.append(_read_look(line, rest, more))
        elif sign in ">!":
            read = _read_post if sign == ">" else _read_act
            steps.append(read(line, " ".join([rest, *(continued.strip() for _, continued in more)])))
        else:
            raise StepFailed(line, "A step starts with >, ? or !, and a comment with #. Rows are indented under a ?.")
    if all(isinstance(step, Act) for step in steps):
        raise StepFailed(1, "This scenario checks nothing. Post a record with >, or look at a view with ?.")
    return steps


def spell(cell: Cell) -> str:
    """As a scenario would write it."""
    if cell is None:
        return "NULL"
    is_plain = cell not in ("", "NULL") and cell == cell.strip() and "|" not in cell and cell[0] != "'"
    return cell if is_plain else "'" + cell.replace("'", "''") + "'"


def _paragraphs(text: str) -> Iterator[list[tuple[int, str]]]:
    paragraph: list[tuple[int, str]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith("#"):
            if paragraph and not line[0].isspace():
                yield paragraph
                paragraph = []
            paragraph.append((number, line))
    if paragraph:
        yield paragraph


def _read_post(line: int, text: str) -> Post:
    before, arrow, after = text.rpartition("->")
    has_verdict = arrow and not any(sign in after for sign in '"}')  # Otherwise the arrow is inside the record.
    words, verdict = (before, " ".join(after.split())) if has_verdict else (text, "posted")
    if len(parts := words.split(None, 1)) < 2:
        raise StepFailed(line, 'Name an input and give a record, as in > payments {"id": "p1"}.')
    if verdict not in _VERDICTS:
        hint = did_you_mean(verdict, _VERDICTS) or " Use posted, duplicate, parked, or rejected and its code."
        raise StepFailed(line, f"There is no verdict '{verdict}'.{hint}")
    return Post(line, parts[0], parts[1].strip(), verdict)


def _read_look(line: int, text: str, lines: list[tuple[int, str]]) -> Look:
    source, _, names = text.partition(":")
    columns = [name.strip() for name in names.split("|")]
    if not source or not all(columns):
        raise StepFailed(line, "Name a view and its columns, as in ? balances: account | balance.")
    rows = [tuple(map(_read_cell, _CELL.finditer(f"{row}|"))) for _, row in lines]
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(columns):
            raise StepFailed(number, f"Give one value for each of {', '.join(columns)}. This row has {len(row)}.")
    return Look(line, source.strip(), columns, rows)


def _read_cell(match: re.Match[str]) -> Cell:
    if match[1] is not None:
        return match[1].replace("''", "'")
    return None if (text := match[2].strip()) == "NULL" else text


def _read_act(line: int, text: str) -> Act:
    match text.split():
        case ["restart"]:
            return Act(line, Driver.restart)
        case ["finish"]:
            return Act(line, Driver.finish)
        case ["time", *words]:
            try:
                return Act(line, partial(Driver.set_time, moment=datetime.fromisoformat(" ".join(words))))
            except ValueError:
                raise StepFailed(line, "Give a time in ISO 8601, as in ! time 2026-03-01 09:30.") from None
        case ["advance", *words]:
            return Act(line, partial(Driver.advance, duration=_read_duration(line, words)))
    raise StepFailed(line, "Use ! restart, ! finish, ! time MOMENT or ! advance DURATION.")


def _read_duration(line: int, words: list[str]) -> timedelta:
    counts, units = words[::2], [word.lower().removesuffix("s") for word in words[1::2]]
    if not words or len(counts) != len(units) or not all(map(str.isdecimal, counts)) or set(units) - set(_UNITS):
        raise StepFailed(line, f"Give whole numbers of {'s, '.join(_UNITS)}s, as in ! advance 1 day 2 hours.")
    try:
        parts = [timedelta(**{f"{unit}s": int(count)}) for count, unit in zip(counts, units, strict=True)]
        return sum(parts, timedelta())
    except (OverflowError, ValueError):
        raise StepFailed(line, "The clock cannot pass the year 9999.") from None
