"""PostgreSQL and SQLite: windows from queries, streams from tables, and views to tables.

What the two share is here. `postgres` and `sqlite` each give a QueryDatabase for the source and a TableDatabase for
the sink, which have a connection and a thread each.
"""

from collections.abc import Mapping
from pathlib import Path

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.settings import parse
from postline.adapters.sql.database import QueryDatabase, Session, TableDatabase
from postline.adapters.sql.settings import Settings, checked_inputs, output_tables
from postline.adapters.sql.sink import SqlSink
from postline.views.plan.program import Program


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
    given = parse(settings, Settings, folder)
    inputs, outputs = checked_inputs(given, program), output_tables(given, program)
    if not inputs and not outputs:
        raise SettingsError('Name an input or an output, as in inputs.rates = { table = "rates" }.')
    queries, tables = _databases(given, folder)
    sink = SqlSink(Session(tables), outputs, given.places_table) if outputs else None
    if not inputs:
        return Adapter(None, sink)
    from postline.adapters.sql.source import SqlSource

    return Adapter(SqlSource(Session(queries), inputs, program), sink)


def _databases(settings: Settings, folder: Path) -> tuple[QueryDatabase, TableDatabase]:
    if settings.url.startswith("sqlite:"):
        from postline.adapters.sql.sqlite import SqliteQueries, SqliteTables

        return SqliteQueries(settings, folder), SqliteTables(settings, folder)
    if not settings.url.startswith(("postgresql://", "postgres://")):
        raise SettingsError("This must start with postgresql:// or sqlite:///.", "url")
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise SettingsError("PostgreSQL needs an extra: pip install 'postline[postgres]'.", "url") from None
    from postline.adapters.sql.postgres import PostgresQueries, PostgresTables

    return PostgresQueries(settings), PostgresTables(settings)
