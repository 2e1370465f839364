"""A connection to PostgreSQL, set up so that the server's own defaults change no value and nothing waits for ever."""

import os
import socket
import ssl
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.sql.database import Database
from postline.adapters.sql.settings import Settings
from postline.adapters.tls import Tls

_CONNECT_SECONDS_MAX = 10
_URL_FORM = (
    "This must be postgresql://[USER[:PASSWORD]@]HOST[:PORT]/DATABASE[?OPTION=VALUE]. "
    "Percent-encode any / ? % or @ in a password or an option."
)


class Postgres(Database):
    error, mark, begin = psycopg.Error, "$", "BEGIN ISOLATION LEVEL READ COMMITTED"
    is_read_only: bool

    def __init__(self, settings: Settings) -> None:
        given = _options(settings.url)
        defaults = {"connect_timeout": _CONNECT_SECONDS_MAX, "application_name": "postline"}
        self._options: dict[str, Any] = defaults | given | _tls_options(settings.tls) | {"client_encoding": "UTF8"}
        place = ":".join(str(given[part]) for part in ("host", "port") if part in given)
        self.name = f"PostgreSQL at {place}/{given.get('dbname', '')}"
        self.timeout_seconds = settings.timeout_seconds
        self._connection: psycopg.Connection[Any] | None = None
        self._socket: socket.socket | None = None

    def open(self) -> None:
        self._connection = connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
        )
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        # The server too gives up in time, and lets go of the locks of a writer that it can no longer hear.
        timeout_ms = max(round(1000 * self.timeout_seconds), 1)
        self.execute(
            f"SET statement_timeout = {timeout_ms}; SET idle_in_transaction_session_timeout = {timeout_ms}; "
            "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 3; "
            f"SET default_transaction_isolation = 'read committed'; SET jit = off"
            + ("; SET default_transaction_read_only = on" if self.is_read_only else "")
        )
        encoding = connection.info.parameter_status("server_encoding")
        if not self.is_read_only and encoding not in ("UTF8", "SQL_ASCII"):
            raise Unavailable(f"{self.name} is in {encoding}, which cannot hold all text. Use a database in UTF8.")

    def close(self) -> None:
        for each in (self._connection, self._socket):
            if each:
                each.close()

    def interrupt(self) -> None:
        super().interrupt()
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def explain(self, error: Exception) -> str:
        primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        return " ".join((primary or str(error)).split())

    def _cursor(self) -> Any:
        if self._connection is None:
            raise self.error("not connected")
        return self._connection.cursor()


def _options(url: str) -> dict[str, Any]:
    """A stray delimiter in a password would pass part of it off as the host or the database, which messages name."""
    authority, _, rest = url.partition("://")[2].partition("/")
    with suppress(psycopg.Error, ValueError):  # Their messages may quote the password.
        if authority.count("@") <= 1 and "@" not in rest and "?" not in authority.rpartition("@")[0]:
            return dict(conninfo_to_dict(url))
    raise SettingsError(_URL_FORM, "url")


def _tls_options(tls: Tls | None) -> dict[str, Any]:
    if tls is None:
        return {}
    tls.client_context()  # libpq reads the files itself, but only when it connects.
    # The libpq that comes with psycopg may look for the system's authorities in the wrong place.
    authorities = tls.ca or ssl.get_default_verify_paths().cafile or "system"
    files = {"sslrootcert": authorities, "sslcert": tls.certificate, "sslkey": tls.key or tls.certificate}
    return {"sslmode": "verify-full"} | {option: str(file) for option, file in files.items() if file}
