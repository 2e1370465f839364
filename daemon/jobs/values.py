"""The named texts that a run starts with and its steps pass on, and the `{name}` that stands for one in a setting."""

import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from postline.daemon.jobs.failures import StepFailure

Values = Mapping[str, str]
NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
VALUE_CHARACTERS_MAX = 4096
DATES = ("date", "yesterday")
BUILT_IN = ("job", "run", *DATES)
FILE = "file"
_PLACE = re.compile(rf"\{{(\{{{NAME.pattern}\}})\}}|\{{({NAME.pattern})\}}")


def built_in(job: str, run: int, day: date) -> dict[str, str]:
    return {"job": job, "run": str(run), "date": str(day), "yesterday": str(day - timedelta(days=1))}


def fault_of(name: str, value: str) -> str | None:
    if len(value) > VALUE_CHARACTERS_MAX or "\0" in value:
        return f"The value {name} may have {VALUE_CHARACTERS_MAX:,} characters, and no NUL."
    return None


def value_of(name: str, values: Values) -> str:
    if name not in values:
        raise StepFailure(f"This run has no value {name}, since the job has changed. Start another.")
    return values[name]


def names_in(template: str) -> list[str]:
    return [found[2] for found in _PLACE.finditer(template) if found[2]]


def filled(template: str, values: Values) -> str:
    """`{{name}}` gives `{name}` itself. What a value holds is never looked into."""
    return _PLACE.sub(lambda found: found[1] or value_of(found[2], values), template)


def filled_path(folder: Path, template: str, values: Values) -> Path:
    """A value may come from events, so one that is a part of a path cannot lead out of its folder."""
    for name in names_in(template):
        value = value_of(name, values)
        if name != FILE and template != f"{{{name}}}" and ("/" in value or not value.strip(".")):
            raise StepFailure(f"The value {name} is {value!r}, which cannot be a part of a file's name.")
    return folder / filled(template, values)


def with_texts(content: Any, change: Callable[[Any], Any]) -> Any:
    """A record, with each of its plain values changed."""
    if isinstance(content, dict):
        return {key: with_texts(each, change) for key, each in content.items()}
    if isinstance(content, list):
        return [with_texts(each, change) for each in content]
    return change(content)
