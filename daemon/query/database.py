"""One query's DuckDB: in memory, with one thread, and locked away from files, the network and extensions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import duckdb
import pyarrow as pa

from postline.daemon.query import spelling
from postline.daemon.query.limits import QueryError
from postline.daemon.query.messages import Need, Question, Table
from postline.daemon.query.needs import need_of
from postline.daemon.query.statement import TOO_DEEP, Statement, ask
from postline.views.plan.types import Kind, Type

_ROWS_PER_PIECE = 2048
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "async_threads": 0,
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


class _Scannable:
    """DuckDB asks for a new stream for each scan. It would wrap a failure in words of its own, so that is noted."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], note: Callable[[Exception], None]) -> None:
        self._schema, self._batches, self._note = schema, batches, note

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._read()).__arrow_c_stream__(requested_schema)

    def _read(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches
        except Exception as error:
            self._note(error)
            raise


class Database:
    """Call `plan`, then `fill`, then `lines`, within its block, which explains DuckDB's errors."""

    def __init__(self, question: Question) -> None:
        self._question, self._statement = question, Statement(question)
        self._connection = duckdb.connect(config=_SETTINGS)
        self._failures: list[Exception] = []
        self._shift = 0
        self.types: dict[str, str] = {}

    def __enter__(self) -> "Database":
        self._connection.execute("SET TimeZone = 'UTC'; SET errors_as_json = true; SET enable_progress_bar = false")
        self._connection.execute("SET enable_external_access = false")  # Last, since it freezes other settings.
        self._connection.execute("BEGIN")  # So that now() is the same in the plan and in the run.
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with suppress(duckdb.Error):
            self._connection.close()
        cause = self._failures[0] if error and self._failures else error
        if isinstance(cause, duckdb.OutOfMemoryException | MemoryError) or "bad_alloc" in str(cause):
            raise self._question.limits.too_hungry() from None
        if isinstance(cause, RecursionError):
            raise QueryError(TOO_DEEP) from None
        if isinstance(cause, duckdb.Error):
            raise self._statement.explained(cause, self._shift) from None
        if cause and cause is not error:
            raise cause from None

    def plan(self) -> dict[Table, Need]:
        """The tables that the query names. Most faults show here, before any row is copied."""
        connection, sql = self._connection, self._question.sql
        named = self._statement.tables(connection)
        for table in self._question.tables if self._statement.is_listing() else named:
            columns = ", ".join(f"{_name(column.name)} {_type(column.type)}" for column in table.columns)
            connection.execute(f"CREATE TABLE {_name(table.name)} ({columns})")
        try:
            relation = connection.sql(sql)
        except duckdb.Error:
            connection.execute(sql)  # It fails in the same way, but says where.
            raise
        names, self._kinds = spelling.distinct(relation.columns), relation.types
        self.types = dict(zip(names, map(spelling.type_name, self._kinds), strict=True))
        plan = {}
        if not all(table.is_window for table in named):
            connection.execute("SET disabled_optimizers = 'statistics_propagation'")
            plan = ask(connection, "json_serialize_plan(?, optimize := true, skip_null := true)", sql)
            connection.execute("RESET disabled_optimizers")
        return {table: need_of(table, plan) for table in named}

    def fill(self, rows: Mapping[Table, Iterable[pa.RecordBatch]], held_bytes: int) -> None:
        """`held_bytes` is the memory that those rows take already."""
        if (free_bytes := (self._question.limits.memory_mib << 20) - held_bytes) <= 0:
            raise MemoryError
        for number, (table, batches) in enumerate(rows.items()):
            schema = pa.schema(column.arrow for column in table.columns)
            self._connection.register(f"_rows{number}", _Scannable(schema, batches, self._failures.append))
            columns = ", ".join(f"{_name(c.name)}::{_type(c.type)} AS {_name(c.name)}" for c in table.columns)
            self._connection.execute(f"DROP TABLE {_name(table.name)}")
            self._connection.execute(f"CREATE VIEW {_name(table.name)} AS SELECT {columns} FROM _rows{number}")
        self._connection.execute(f"SET memory_limit = '{free_bytes}B'; SET lock_configuration = true")

    def lines(self) -> Iterator[bytes]:
        """The result as JSON Lines, in pieces."""
        values = [f"value{number}" for number in range(len(self._kinds))]
        before = f"SELECT {spelling.json_object(list(self.types), values, self._kinds)} || chr(10) FROM (\n"
        self._shift = len(before.encode())
        relation = self._connection.sql(f"{before}{self._statement.body()}\n) AS result({', '.join(values)})")
        for rows in relation.to_arrow_reader(_ROWS_PER_PIECE):
            yield "".join(rows.column(0).to_pylist()).encode()


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _type(kind: Type) -> str:
    if kind.kind is Kind.LIST:
        return f"STRUCT({', '.join(f'{_name(field.name)} {_type(field.type)}' for field in kind.fields)})[]"
    return "TIMESTAMPTZ" if kind.kind is Kind.TIMESTAMP else str(kind)
