"""What a kind of database must do, in calls that block, and the session that makes them on a thread.

Values are always bound or copied, and names always quoted. Only the user's own query is ever part of a statement.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa

from postline.adapters.contract import Unavailable
from postline.views.plan.types import Type

T = TypeVar("T")
Row = tuple[Any, ...]
CHUNK_ROWS = 1 << 14


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_table(name: str) -> str:
    """A dot sets the schema off."""
    return ".".join(map(quoted, name.split(".", 1)))


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


class Database(ABC):
    """One connection. A failure leaves it fit only to be closed, which abandons its transaction."""

    name: str  # For messages, so it holds no secret.
    timeout_seconds: float
    error: type[Exception]  # What the driver raises.
    mark: str  # With a number from 1, it stands for a parameter.
    begin: str  # Starts a transaction that writes.
    active_at = 0.0  # When it last sent a statement or took rows.
    _is_interrupted = False

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def interrupt(self) -> None:
        """Called on another thread, to make the call under way fail soon."""
        self._is_interrupted = True

    def explain(self, error: Exception) -> str:
        return str(error)

    @abstractmethod
    def _cursor(self) -> Any:
        """A cursor of the DB-API."""

    def note_activity(self) -> None:
        if self._is_interrupted:
            raise self.error("interrupted")
        self.active_at = time.monotonic()

    def cursor(self) -> Any:
        self.note_activity()
        return self._cursor()

    def execute(self, statement: str, *parameters: object) -> Any:
        """Gives the cursor."""
        return self.cursor().execute(statement, parameters)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute(self.begin)
        yield
        self.execute("COMMIT")


@dataclass(frozen=True)
class Survey:
    """How far a table's numbers go. A lower one can yet appear only while one of the `writers` is still under way."""

    highest: int | None
    issued: int | None  # The last number given out, if that is known.
    writers: frozenset[str | None] = frozenset()  # None for one that may have had another name before.


class QueryDatabase(Database):
    """It only reads."""

    @abstractmethod
    def columns_of(self, relation: str) -> list[tuple[str, str]]:
        """The name and the type of each column of a table or a subquery."""

    @abstractmethod
    def selected(self, column: str) -> str:
        """What to select, so that `as_text` gets the exact value."""

    @abstractmethod
    def as_text(self, values: Row) -> tuple[pa.Array, Sequence[int]]:
        """Some rows of a selected column as large strings, and which of them were not UTF-8."""

    @abstractmethod
    def among(self, columns: Sequence[tuple[str, str, Type]], keys: Sequence[Row]) -> tuple[str, Sequence[object]]:
        """A condition and its parameters. Each column has its name, its type there and here, and keys are text."""

    @abstractmethod
    def surveyor(self, table: str, column: str) -> Callable[[], Survey]:
        """Halts unless the database numbers this column in a way that lets no row slip past a reader."""


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: str
    needs_value: bool


@dataclass(frozen=True)
class Table:
    """The columns that we write, by their names and types in the database, in the order of the rows that are given."""

    name: str  # Quoted.
    columns: Sequence[StoredColumn]
    kinds: Sequence[Type]  # As declared.
    key: Sequence[int]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def on_conflict(self) -> str:
        others = [quoted(name) for index, name in enumerate(self.names) if index not in self.key]
        action = f"UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in others)}" if others else "NOTHING"
        return f"ON CONFLICT ({listed([self.names[index] for index in self.key])}) DO {action}"


class TableDatabase(Database):
    @abstractmethod
    def describe(self, table: str) -> list[StoredColumn]:
        """Nothing, if there is no such table."""

    @abstractmethod
    def unique_keys(self, table: str) -> list[set[str]]: ...

    @abstractmethod
    def type_for(self, kind: Type) -> str: ...

    @abstractmethod
    def keeps(self, stored: str, kind: Type) -> bool:
        """Whether a column of that type either holds a value of this one exactly, or refuses it."""

    def storable(self, values: pa.Array, key_texts: int) -> pa.Array:
        """Values as the database can hold them. `key_texts` counts the key's texts, if this is one of them."""
        return values

    @abstractmethod
    def insert(self, table: Table, rows: Sequence[pa.Array]) -> None: ...

    @abstractmethod
    def upsert(self, table: Table, rows: Sequence[pa.Array]) -> None:
        """No key is given twice, and none holds a NULL."""

    @abstractmethod
    def delete(self, table: Table, keys: Mapping[int, pa.Array], conditions: Sequence[str]) -> None:
        """The rows that have these values, which are not NULL, in some columns, and that meet the conditions."""


D = TypeVar("D", bound=Database)


class Session(Generic[D]):
    """Gives up on work that makes no progress for the timeout. Each connection has its own thread and Database, so
    one that is slow to end holds up no other."""

    def __init__(self, unopened: D) -> None:
        self.name, self.timeout_seconds = unopened.name, unopened.timeout_seconds
        self._unopened = unopened
        self._open: tuple[D, ThreadPoolExecutor] | None = None

    async def open(self) -> None:
        self.close()
        self._open = copy(self._unopened), ThreadPoolExecutor(1, "sql")
        await self.run(lambda database: database.open())

    def close(self) -> None:
        if self._open:
            (database, thread), self._open = self._open, None
            database.interrupt()
            thread.submit(database.close)
            thread.shutdown(wait=False)

    async def run(self, work: Callable[[D], T]) -> T:
        if self._open is None:
            raise Unavailable(f"{self.name} is not connected.")
        database, thread = self._open
        database.note_activity()
        running = asyncio.get_running_loop().run_in_executor(thread, work, database)
        try:
            while not running.done():
                if (left := database.active_at + self.timeout_seconds - time.monotonic()) <= 0:
                    self.close()
                    raise Unavailable(f"{self.name} did not answer within timeout_seconds, {self.timeout_seconds:g}.")
                await asyncio.wait([running], timeout=left)
            return running.result()
        except database.error as error:
            self.close()
            raise Unavailable(f"{self.name} failed: {database.explain(error)}") from None
        finally:
            running.cancel()
