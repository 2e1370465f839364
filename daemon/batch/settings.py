"""What a batch takes from `postline.toml`: how its files are spelled, and the adapters that it is told to use.

Nothing else there is built, and no environment variable is needed that only the rest uses.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from postline.adapters.contract import Adapter, SettingsError, Sink, Source
from postline.adapters.files.names import format_of
from postline.adapters.files.settings import SPELLING, Input
from postline.adapters.settings import parse
from postline.daemon.configuration import adapter_tables, build_adapters
from postline.daemon.errors import UserError
from postline.daemon.program_files import SETTINGS, read_settings
from postline.daemon.settings_file import KeyPath, SettingsFile
from postline.views.faults import ProgramError, did_you_mean
from postline.views.plan.program import Element, Program

_Table = dict[str, Any]


class BatchSettings:
    """Raises ProgramError or UserError."""

    def __init__(self, folder: Path, program: Program, environment: Mapping[str, str]) -> None:
        self._folder, self._program = folder, program
        self._file = file = SettingsFile(folder / SETTINGS, read_settings(folder), environment)
        if not file.unresolved:
            self._raise_faults()
        self._unset = list(zip(file.unresolved, file.faults, strict=True))
        file.unresolved, file.faults = [], []
        self._adapters = _tables(file.content, "adapters")

    def spelling(self, element: Element, path: Path, options: Mapping[str, str]) -> Input:
        """The settings that a files adapter has for this input, if one does, under the command's own options."""
        keys: KeyPath = ()
        given: _Table = {}
        for name, adapter in self._adapters.items():
            for key, table in _tables(adapter, "inputs").items() if adapter.get("type") == "files" else ():
                if not keys and self._program.find(key) is element:
                    keys, given = ("adapters", name, "inputs", key), {k: table[k] for k in SPELLING if k in table}
        self._need([(*keys, setting) for setting in given])
        told = format_of(path.name)
        if told and (given.get("format"), told) != ("debezium", "json"):
            if "copybook" in given:  # The rest is about the copybook's fields.
                given = {}
            given = {key: value for key, value in given.items() if key not in ("format", "decimals")}
        try:
            settings = parse({**given, **options}, Input, self._folder)
            settings.check_spelling(element, ())
        except SettingsError as error:
            if not keys or not options.keys().isdisjoint(error.path):
                raise UserError(str(error)) from None
            self._file.fault((*keys, *error.path), str(error))
            raise ProgramError(self._file.faults) from None
        return settings

    def sources(self, names: Sequence[str], but: Collection[str], *, of_windows: bool) -> list[tuple[str, Source]]:
        """For the windows or the streams of these adapters, but for some inputs."""
        found = []
        for name in names:
            table = self._table("--from", name, "inputs")
            inputs = {
                key: each
                for key, each in table["inputs"].items()
                if not (element := self._program.find(key))
                or (element.is_window == of_windows and element.name not in but)
            }
            tables = [table]
            if of_windows and table.get("type") == "mqtt" and "client_id" in table:
                # A broker gives retained messages only to a new session, and those that wait only to the named one.
                tables.insert(0, {key: value for key, value in table.items() if key != "client_id"})
            for each in tables if inputs else ():
                if source := self._built(name, each | {"inputs": inputs}).source:
                    found.append((name, source))
        return found

    def sinks(self, names: Sequence[str], only: Collection[str] | None) -> list[tuple[str, Sink]]:
        found = []
        for name in names:
            table = self._table("--to", name, "outputs")
            table.pop("dead_letters", None)  # That topic is the service's. A batch has its file of rejects.
            outputs = {
                key: each | {"roll_seconds": 0} if table.get("type") == "files" else each
                for key, each in _tables(table, "outputs").items()
                if only is None or not (element := self._program.find(key)) or element.name in only
            }
            if not outputs:
                raise UserError(f"--to {name}: --only leaves it nothing to publish.")
            if sink := self._built(name, table | {"outputs": outputs}).sink:
                found.append((name, sink))
        return found

    def _table(self, option: str, name: str, section: str) -> _Table:
        """An adapter's settings for one direction."""
        able = [each for each, table in self._adapters.items() if _tables(table, section)]
        if name not in able:
            hint = did_you_mean(name, able) or (f" Choose from {', '.join(able)}." if able else "")
            raise UserError(f"{option} {name}: postline.toml has no adapter of that name with {section}.{hint}")
        other = "outputs" if section == "inputs" else "inputs"
        return {key: value for key, value in self._adapters[name].items() if key != other}

    def _built(self, name: str, table: _Table) -> Adapter:
        sections = [key for key in ("inputs", "outputs") if key in table]
        used = [(key,) for key in table if key not in sections] + [(s, key) for s in sections for key in table[s]]
        self._need([("adapters", name, *keys) for keys in used])
        self._file.content = {"adapters": {name: table}}
        adapters = build_adapters(self._file, adapter_tables(self._file), self._program, self._folder)
        self._raise_faults()
        return adapters[name]

    def _need(self, settings: Sequence[KeyPath]) -> None:
        self._file.faults += [fault for keys, fault in self._unset if any(keys[: len(s)] == s for s in settings)]
        self._raise_faults()

    def _raise_faults(self) -> None:
        if self._file.faults:
            raise ProgramError(self._file.faults)


def _tables(table: _Table, section: str) -> dict[str, _Table]:
    found = table.get(section)
    return {key: each for key, each in found.items() if isinstance(each, dict)} if isinstance(found, dict) else {}
