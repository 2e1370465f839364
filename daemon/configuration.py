"""Reads a program's folder: views from `*.sql`, Python rules, and adapters and jobs from `postline.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.secrets import concealed
from postline.adapters.settings import parse
from postline.daemon.adapter_types import builder, is_type, type_names
from postline.daemon.jobs.settings import Job
from postline.daemon.log_settings import KEEP_ALL, LogSettings
from postline.daemon.program_files import SETTINGS, read_all, read_views
from postline.daemon.settings_file import SettingsFile
from postline.views.faults import Fault, ProgramError, did_you_mean
from postline.views.plan.procedures import Exit
from postline.views.plan.program import Access, Program
from postline.views.sql.versions import Version

if TYPE_CHECKING:
    from postline.daemon.cluster.layout import Layout

_SECTIONS = ("adapters", "cluster", "jobs", "log")


@dataclass(frozen=True)
class Home:
    """What the paths and variables in settings refer to."""

    folder: Path
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Configuration:
    program: Program
    adapters: Mapping[str, Adapter]
    show_local: bool = False
    log: LogSettings = KEEP_ALL
    home: Home | None = None  # None if the settings were not read, so that the adapters are unknown.
    jobs: Mapping[str, Job] = field(default_factory=dict)
    cluster: "Layout | None" = None


def load(folder: Path, environment: Mapping[str, str]) -> Configuration:
    """Raises one ProgramError with the faults of both the views and the settings. It does not use the network."""
    return configured(read_all(folder), Home(folder, environment))


def configured(files: Mapping[str, str], home: Home) -> Configuration:
    """As `load`, for files that have been read, here or elsewhere."""
    program: Program | None = None
    faults: list[Fault] = []
    try:
        program = Version({name: text for name, text in files.items() if name != SETTINGS}).compile(home.folder)
    except ProgramError as error:
        faults = error.faults
    file = SettingsFile(home.folder / SETTINGS, files.get(SETTINGS, ""), home.environment)
    tables = adapter_tables(file)
    adapters = build_adapters(file, tables, program, home.folder) if program else {}
    log = _log_settings(file, home.folder)
    jobs = _jobs(file, program, adapters, home) if program and "jobs" in file.content else {}
    cluster = None
    if program and "cluster" in file.content:
        from postline.daemon.cluster.layout import read_layout

        cluster = read_layout(file, program, {name: tables[name] for name in adapters}, files, home.folder)
    if program is None or file.faults:
        raise ProgramError([*faults, *sorted(file.faults, key=lambda fault: fault.line)])
    return Configuration(program, adapters, log=log, home=home, jobs=jobs, cluster=cluster)


def import_exits(program: Program) -> None:
    """Before it posts anything, so that a file which fails to import stops no pass. Raises ProgramError."""
    for procedure in program.procedures:
        if isinstance(procedure.code, Exit):
            from postline.views.rules.importing import import_exit

            import_exit(procedure.name, procedure.code)


def load_program(folder: Path) -> Program:
    """Compile the folder's `*.sql`, in name order, and the modules they load. Raises ProgramError or UserError."""
    return Version(read_views(folder)).compile(folder)


def _jobs(file: SettingsFile, program: Program, adapters: Mapping[str, Adapter], home: Home) -> dict[str, Job]:
    from postline.daemon.jobs.checking import build_jobs

    return build_jobs(file, program, adapters, home.folder, home.environment)


def _log_settings(file: SettingsFile, folder: Path) -> LogSettings:
    if any(keys[0] == "log" for keys in file.unresolved):
        return KEEP_ALL
    try:
        return parse(file.content.get("log", {}), LogSettings, folder)
    except SettingsError as error:
        file.fault(("log", *error.path), str(error))
        return KEEP_ALL


def adapter_tables(file: SettingsFile) -> dict[str, dict[str, object]]:
    """Those that are sound enough to hand to their adapters."""
    for key in file.content:
        if key not in _SECTIONS:
            file.fault((key,), f"There is no such section.{did_you_mean(key, _SECTIONS) or ' Use [adapters.NAME].'}")
    section = file.content.get("adapters", {})
    if not isinstance(section, dict):
        file.fault(("adapters",), "Write each adapter as a table: [adapters.NAME].")
        return {}
    tables = {}
    for name, table in section.items():
        keys = ("adapters", name)
        if not isinstance(table, dict):
            file.fault(keys, "Write each adapter as a table: [adapters.NAME].")
        elif any(unresolved[:2] == keys for unresolved in file.unresolved):
            continue
        elif "type" not in table:
            file.fault(keys, f"The setting type is missing.{_type_hint('')}")
        elif not is_type(kind := str(table["type"])):
            file.fault((*keys, "type"), f"There is no type {concealed(kind)}.{_type_hint(kind)}")
        else:
            tables[name] = table
    return tables


def _type_hint(kind: str) -> str:
    names = type_names()
    return did_you_mean(kind, names) or f" The types are {', '.join(names)}."


def build_adapters(
    file: SettingsFile, tables: Mapping[str, Mapping[str, object]], program: Program, folder: Path
) -> dict[str, Adapter]:
    adapters = {}
    for name, table in tables.items():
        try:
            build = builder(str(table["type"]))
            adapters[name] = build(name, {key: table[key] for key in table if key != "type"}, program, folder)
            _check_outputs(adapters[name], program)
        except SettingsError as error:
            file.fault(("adapters", name, *error.path), str(error))
    return adapters


def _check_outputs(adapter: Adapter, program: Program) -> None:
    """The log holds an input stream's records as they arrived, not as they posted, so a sink cannot have them."""
    for name in adapter.sink.outputs if adapter.sink else ():
        if program[name].access is Access.INPUT and not program[name].is_window:
            cure = f"Publish a view of it: CREATE VIEW posted_{name} AS SELECT * FROM {name}."
            raise SettingsError(f"{name} is an input stream. {cure}", "outputs", name)
