"""`postline.toml` as text: parsing it, filling in variables and secrets' files, and finding the line of a setting.

A fault names its setting but quotes no line, because a line may hold a password.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from postline.adapters import secrets
from postline.views.faults import Fault

KeyPath = tuple[str, ...]
_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}|file:(?P<file>[^{}]+)\})?")
SECRET_BYTES_MAX = 64 << 10


class SettingsFile:
    """`content` is empty if the text is not TOML."""

    def __init__(self, path: Path, text: str, environment: Mapping[str, str]) -> None:
        self.faults: list[Fault] = []
        self.unresolved: list[KeyPath] = []
        self.content: dict[str, Any] = {}
        self._path, self._environment = path, environment
        self._lines = text.split("\n")
        try:
            self.content = self._substitute(tomllib.loads(text), ())
        except tomllib.TOMLDecodeError as error:
            place = _PLACE.search(str(error))
            line, column = map(int, place.groups()) if place and place[1] else (len(self._lines), 1)
            self.faults.append(Fault(str(path), line, column, f"{_PLACE.sub('', str(error))}."))
        except (RecursionError, ValueError):
            self.faults.append(Fault(str(path), 1, 1, "A value is nested too deeply or has too many digits."))

    def fault(self, keys: KeyPath, message: str) -> None:
        """Note a fault at a setting or, if that is missing, at the table that should hold it."""
        found = keys
        while found and found not in self._first_lines:
            found = found[:-1]
        line = self._first_lines.get(found, 1)
        word = re.search(rf"(?<![\w-]){re.escape(found[-1])}(?![\w-])", self._lines[line - 1]) if found else None
        column = word.start() + 1 if word else 1
        self.faults.append(Fault(str(self._path), line, column, f"{'.'.join(keys)}: {message}"))

    def _substitute(self, value: Any, keys: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: self._substitute(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._substitute(item, keys) for item in value]
        if isinstance(value, str):
            value = _VARIABLE.sub(lambda match: self._expand(match, keys), value)
            secrets.remember_any(keys, value)
        return value

    def _expand(self, match: re.Match[str], keys: KeyPath) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if match["file"]:
            try:
                return _read_secret(self._path.parent / match["file"])
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text of at most 64 KiB"
                self.fault(keys, f"The file {match['file']} cannot be read: {reason}.")
        elif name is None:
            self.fault(keys, "Write ${NAME}, ${NAME:-default} or ${file:PATH}, and a literal ${ as $${.")
        elif default is not None:
            return self._environment.get(name) or default
        elif name in self._environment:
            return self._environment[name]
        else:
            self.fault(keys, f"The environment variable {name} is not set. Set it, or write ${{{name}:-default}}.")
        self.unresolved.append(keys)
        return ""

    @cached_property
    def _first_lines(self) -> dict[KeyPath, int]:
        """tomllib keeps no positions, so each statement is parsed again by itself."""
        first_lines: dict[KeyPath, int] = {}
        table: KeyPath = ()
        start = 0
        for end, line in enumerate(self._lines, 1):
            if end > start + 1 and not any(closer in line for closer in ("]", "}", '"""', "'''")):
                continue
            try:
                paths = list(_key_paths(tomllib.loads("\n".join(self._lines[start:end]) + "\n")))
            except tomllib.TOMLDecodeError:
                continue
            is_heading = self._lines[start].lstrip().startswith("[")
            for path in paths:
                first_lines.setdefault(path if is_heading else table + path, start + 1)
            table, start = paths[-1] if is_heading else table, end
        return first_lines


def _read_secret(path: Path) -> str:
    """Less the line end that an editor or `echo` adds."""
    with path.open("rb") as file:
        content = file.read(SECRET_BYTES_MAX + 1)
    if len(content) > SECRET_BYTES_MAX:
        raise ValueError("too long")
    secret = content.decode("utf-8-sig").rstrip("\r\n")
    secrets.remember(secret)
    return secret


def _key_paths(table: Mapping[str, object]) -> Iterator[KeyPath]:
    for key, value in table.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *rest) for rest in _key_paths(value))
