"""Makes jobs of the tables under [jobs], and notes each fault at its line."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, cast
from zoneinfo import ZoneInfo, available_timezones

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.settings import parse
from postline.daemon.jobs.reports import Kind
from postline.daemon.jobs.schedule import Schedule
from postline.daemon.jobs.settings import DEPTH_MAX, JOBS_MAX, STEPS_MAX, Job, JobTable, Step, StepTable, each_step
from postline.daemon.jobs.step_checks import StepChecks
from postline.daemon.jobs.values import BUILT_IN, FILE, NAME, fault_of
from postline.daemon.settings_file import KeyPath, SettingsFile
from postline.views.faults import did_you_mean
from postline.views.plan.program import Program

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_RETRYING = ("timeout_seconds", "retries", "retry_seconds")
_COMMANDING = ("via", "env", "gives", "repeatable", "error_patterns", "ignore_patterns", "on_errors")
_SETTINGS: Mapping[str, tuple[str, ...]] = {  # Those that go with each kind of step, beside `after` and `wait`.
    "load": ("into", "reading", "on_errors", *_RETRYING),
    "post": ("record", "on_errors", *_RETRYING),
    "export": ("to", "where", *_RETRYING),
    "run": (*_COMMANDING, *_RETRYING),
    "check": _RETRYING,
    "query": ("gives", *_RETRYING),
    "steps": ("timeout_seconds",),
}
_NEEDED = {"load": "into", "post": "record", "export": "to", "query": "gives"}


def build_jobs(
    file: SettingsFile, program: Program, adapters: Mapping[str, Adapter], folder: Path, environment: Mapping[str, str]
) -> dict[str, Job]:
    section, jobs = file.content["jobs"], {}
    if not isinstance(section, dict) or len(section) > JOBS_MAX:
        file.fault(("jobs",), f"Write each job as a table, [jobs.NAME]. There may be {JOBS_MAX}.")
        return {}
    declared = tables if isinstance(tables := file.content.get("adapters"), dict) else {}
    # An adapter that has faults of its own is given the benefit of the doubt.
    sources = [name for name in declared if name not in adapters or adapters[name].source]
    for name, content in section.items():
        if not any(keys[:2] == ("jobs", name) for keys in file.unresolved):
            builder = _Builder(file, StepChecks(program, sources, folder), folder)
            if built := builder.job(("jobs", name), content):
                jobs[name] = Job(name, *built, folder, environment)
    return jobs


class _Builder:
    """Of one job."""

    def __init__(self, file: SettingsFile, checks: StepChecks, folder: Path) -> None:
        self._file, self._checks, self._folder = file, checks, folder
        self._count = 0
        self._values: set[str] = set()

    def job(self, keys: KeyPath, content: Any) -> tuple[JobTable, list[Step]] | None:
        faults = len(self._file.faults)
        with self._at(keys):
            _check_name(keys[-1], content)
            table = parse(content, JobTable, self._folder)
            with self._at(keys):
                _check_triggers(table)
            self._values = {*BUILT_IN, *[FILE] * bool(table.on_file)}
            for name, value in table.values.items():
                with self._at((*keys, "values", name)):
                    self._declare(name, value)
            at_start = frozenset(self._values)
            steps = self._steps(keys, table.steps, "", None)
            if len(self._file.faults) == faults:  # Or a value might seem to be missing along with its step.
                return table, self._checked(keys, steps, at_start)
        return None

    def _steps(self, keys: KeyPath, section: Mapping[str, Any], prefix: str, holder: str | None) -> list[Step]:
        """`holder` is a step around them that has exclusive resources."""
        if not section:
            raise SettingsError(f"Give it a step, as [{'.'.join(keys)}.steps.NAME].", "steps")
        if prefix.count(".") >= DEPTH_MAX or self._count + len(section) > STEPS_MAX:
            raise SettingsError(f"A job may have {STEPS_MAX} steps, {DEPTH_MAX} levels deep.", "steps")
        self._count += len(section)
        steps = {}
        for name, content in section.items():
            with self._at(own := (*keys, "steps", name)):
                _check_name(name, content)
                table, kind = parse(content, StepTable, self._folder), _kind_of(content)
                for other in (other for other in table.after if other not in section):
                    hint = did_you_mean(other, section) or " Name a step that is beside this one."
                    raise SettingsError(f"There is no step {other} here.{hint}", "after")
                if holder and table.wait.exclusive:
                    message = f"{holder} has resources already, and waiting for more could deadlock. List them there."
                    raise SettingsError(message, "wait", "exclusive")
                for value in table.gives:
                    with self._at((*own, "gives")):
                        self._declare(value, "")
                within = prefix + name if table.wait.exclusive else holder
                inner = self._steps(own, table.steps, f"{prefix}{name}.", within) if kind == "steps" else []
                steps[name] = Step(name, prefix + name, kind, table, inner, frozenset(), frozenset())
        return _ordered(steps)

    def _checked(self, keys: KeyPath, steps: list[Step], sees: frozenset[str]) -> list[Step]:
        checked = []
        for step in steps:
            earlier = each_step([other for other in steps if other.name in step.behind])
            seen, own = sees.union(*(other.table.gives for other in earlier)), (*keys, "steps", step.name)
            checked.append(step := replace(step, sees=seen, steps=self._checked(own, [*step.steps], seen)))
            with self._at(own):
                self._checks.check(step, self._values)
        return checked

    def _declare(self, name: str, value: str) -> None:
        if not NAME.fullmatch(name):
            raise SettingsError(f"{name} cannot name a value. Use up to 40 small letters, digits and _.")
        if name == FILE:
            raise SettingsError(f"The value {FILE} is kept for the file that `on_file` finds. Take another name.")
        if name in self._values:
            raise SettingsError(f"The job has a value {name} already.")
        if fault := fault_of(name, value):
            raise SettingsError(fault)
        self._values.add(name)

    @contextmanager
    def _at(self, keys: KeyPath) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            self._file.fault((*keys, *error.path), str(error))
        except RecursionError:
            self._file.fault(keys, "A value is nested too deeply.")


def _check_name(name: str, content: object) -> None:
    if not _NAME.fullmatch(name):
        raise SettingsError("A name has up to 40 letters, digits, _ and -, and starts with a letter or a digit.")
    if not isinstance(content, dict):
        raise SettingsError("This must be a table.")


def _check_triggers(table: JobTable) -> None:
    try:
        zone = ZoneInfo(table.timezone)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(table.timezone, available_timezones()) or " Name one such as Europe/London."
        raise SettingsError(f"There is no time zone {table.timezone}.{hint}", "timezone") from None
    if table.schedule is not None:
        try:
            Schedule(table.schedule, zone)
        except ValueError as error:
            cure = 'Give minute, hour, day, month and weekday, as in "30 18 * * MON-FRI".'
            raise SettingsError(f"{error}. {cure}", "schedule") from None
    if table.on_file is not None:
        folder, _, pattern = table.on_file.rpartition("/")
        if not pattern or "\0" in table.on_file or re.search(r"[*?]|\{.*\}", folder) or re.search(r"\{.*\}", pattern):
            raise SettingsError('Give a folder and a pattern for names in it, as in "inbox/*.csv".', "on_file")
        if table.schedule:
            raise SettingsError("Give a schedule or on_file. A step of a scheduled job can have wait.file.", "on_file")


def _kind_of(content: Mapping[str, Any]) -> Kind:
    kinds = [key for key in content if key in _SETTINGS]
    if len(kinds) > 1 or not (kinds or content.get("wait")):
        raise SettingsError(f"A step has one of {', '.join(_SETTINGS)}, or else only waits.", *kinds[1:2])
    kind = kinds[0] if kinds else "wait"
    for key in (key for key in content if key not in (kind, "after", "wait", *_SETTINGS.get(kind, ()))):
        raise SettingsError(f"This goes with {' or '.join(k for k in _SETTINGS if key in _SETTINGS[k])}.", key)
    if not content[kind] and kind != "steps":
        raise SettingsError("This is empty.", kind)
    if kind in _NEEDED and not content.get(_NEEDED[kind]):
        raise SettingsError(f"The setting {_NEEDED[kind]} is missing.", kind)
    return cast(Kind, kind)


def _ordered(steps: dict[str, Step]) -> list[Step]:
    """As they were written, each knowing all that it is behind."""
    after = {name: [other for other in step.table.after if other in steps] for name, step in steps.items()}
    try:
        for name in TopologicalSorter(after).static_order():
            behind = frozenset(after[name]).union(*(steps[other].behind for other in after[name]))
            steps[name] = replace(steps[name], behind=behind)
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise SettingsError(f"It would wait for itself: {' after '.join(cycle)}.", "steps", cycle[0], "after") from None
    return list(steps.values())
