"""A connection to a SQLite file."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from postline.adapters.contract import SettingsError
from postline.adapters.sql.database import Database
from postline.adapters.sql.settings import Settings

_PREFIX = "sqlite:///"
_BUSY_SECONDS_MAX = 5.0  # A wait for another's lock cannot be interrupted, so it must not hold up a stop for long.


class Sqlite(Database):
    error, mark, begin = sqlite3.Error, "?", "BEGIN IMMEDIATE"
    mode: str

    def __init__(self, settings: Settings, folder: Path) -> None:
        file = settings.url.removeprefix(_PREFIX)
        if file in (settings.url, "", ":memory:") or "\0" in file:
            form = "This must be sqlite:///FILE from the program's folder, or sqlite:////FILE from the root."
            raise SettingsError(form, "url")
        if settings.tls:
            raise SettingsError("SQLite is a file, and takes no tls.", "tls")
        self.path = (folder / file).absolute()
        self.name, self.timeout_seconds = f"SQLite at {self.path}", settings.timeout_seconds
        self._connection: sqlite3.Connection | None = None

    def open(self) -> None:
        uri, busy_seconds = f"{self.path.as_uri()}?mode={self.mode}", min(_BUSY_SECONDS_MAX, self.timeout_seconds / 2)
        self._connection = sqlite3.connect(uri, busy_seconds, isolation_level=None, uri=True)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def interrupt(self) -> None:
        super().interrupt()
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.interrupt()

    def _cursor(self) -> Any:
        if self._connection is None:
            raise self.error("not connected")
        return self._connection.cursor()
