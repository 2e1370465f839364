"""Reads a program's folder: its views from `*.sql`, and its adapters from `postline.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.secrets import concealed
from postline.adapters.settings import parse
from postline.daemon.adapter_types import builder, is_type, type_names
from postline.daemon.errors import UserError
from postline.daemon.log_settings import KEEP_ALL, LogSettings
from postline.daemon.settings_file import SettingsFile
from postline.views.faults import Fault, ProgramError, did_you_mean
from postline.views.plan.program import Access, Program
from postline.views.sql import compile_program

SETTINGS_BYTES_MAX = 64 << 10
_SECTIONS = ("adapters", "log")


@dataclass(frozen=True)
class Configuration:
    program: Program
    adapters: Mapping[str, Adapter]
    show_local: bool = False
    log: LogSettings = KEEP_ALL


def load(folder: Path, environment: Mapping[str, str]) -> Configuration:
    """Raises one ProgramError with the faults of both the views and the settings. It does not use the network."""
    program: Program | None = None
    faults: list[Fault] = []
    try:
        program = load_program(folder)
    except ProgramError as error:
        faults = error.faults
    file = _read_settings(folder / "postline.toml", environment)
    tables = _adapter_tables(file)
    adapters = _build(file, tables, program, folder) if program else {}
    log = _log_settings(file, folder)
    if program is None or file.faults:
        raise ProgramError([*faults, *sorted(file.faults, key=lambda fault: fault.line)])
    return Configuration(program, adapters, log=log)


def load_program(folder: Path) -> Program:
    """Compile the folder's `*.sql`, in name order, and the modules they load. Raises ProgramError or UserError."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. A program is a folder of *.sql files: `postline init` writes one.")
    if not (sources := _sql_files(folder)):
        raise UserError(f"{folder} holds no *.sql file. `postline init {folder}` writes a small program.")
    return compile_program(sources, _sql_files(folder / "modules"))


def _sql_files(folder: Path) -> dict[str, str]:
    return {str(path): _read(path) for path in sorted(folder.glob("[!.]*.sql")) if path.is_file()}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from None


def _read_settings(path: Path, environment: Mapping[str, str]) -> SettingsFile:
    if not path.exists():
        return SettingsFile(path, "", environment)
    if path.stat().st_size > SETTINGS_BYTES_MAX:
        raise UserError(f"{path} is longer than the limit of {SETTINGS_BYTES_MAX >> 10} KiB.")
    return SettingsFile(path, _read(path), environment)


def _log_settings(file: SettingsFile, folder: Path) -> LogSettings:
    if any(keys[0] == "log" for keys in file.unresolved):
        return KEEP_ALL
    try:
        return parse(file.content.get("log", {}), LogSettings, folder)
    except SettingsError as error:
        file.fault(("log", *error.path), str(error))
        return KEEP_ALL


def _adapter_tables(file: SettingsFile) -> dict[str, dict[str, object]]:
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


def _build(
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
