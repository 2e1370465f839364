"""SQLite, through the standard library."""

from postline.adapters.sql.sqlite.queries import SqliteQueries
from postline.adapters.sql.sqlite.tables import SqliteTables

__all__ = ["SqliteQueries", "SqliteTables"]
