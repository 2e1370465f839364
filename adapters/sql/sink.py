"""Publishes outputs to tables. A publication is one transaction, which first moves each table's row in the places.

It moves a row only from the log, epoch and commit that this writer last stored. So a writer that has been replaced,
or whose last transaction had another fate than it believes, writes nothing.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import pyarrow as pa

from postline.adapters.contract import Halted, Place, Stamp, Unavailable, WindowChange, Writer
from postline.adapters.sql.database import Session, TableDatabase, quoted_table
from postline.adapters.sql.layout import Layout
from postline.adapters.sql.target import Target
from postline.views.plan.program import Element

_UNWRITTEN = -1  # The commit of a table that is claimed, and has had no publication.


class _Stored(NamedTuple):
    output: str
    log_id: str
    epoch: int
    commit: int
    layout: str


class SqlSink:
    def __init__(
        self, session: Session[TableDatabase], tables: Sequence[tuple[Element, str]], places_table: str
    ) -> None:
        self.outputs = [element.name for element, _ in tables]
        self._session, self._tables = session, tables
        self._places_table, self._places = places_table, quoted_table(places_table)
        self._writer: Writer
        self._targets: dict[str, Target] = {}
        self._commits: dict[str, int] = {}
        self._sent: dict[str, list[pa.Table]] = defaultdict(list)

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        await self.close()
        self._writer = writer
        await self._session.open()
        self._targets, places = await self._session.run(self._claim_all)
        self._commits = {name: places[name].commit if name in places else _UNWRITTEN for name in self.outputs}
        return places

    def _claim_all(self, database: TableDatabase) -> tuple[dict[str, Target], dict[str, Place]]:
        with database.transaction():
            if not database.describe(self._places_table):
                database.execute(
                    f"CREATE TABLE {self._places} (table_name TEXT PRIMARY KEY, output TEXT NOT NULL, "
                    "log_id TEXT NOT NULL, epoch BIGINT NOT NULL, commit_number BIGINT NOT NULL, layout TEXT NOT NULL)"
                )
            found = {element.name: row for element, table in self._tables if (row := self._lock(database, table))}
            targets = {
                element.name: Target(database, element, table, self._layout(element, found.get(element.name)))
                for element, table in self._tables
            }
            stamps = {
                name: Stamp(row.epoch, row.commit)
                for name, row in found.items()
                if row.log_id == self._writer.log_id and row.commit != _UNWRITTEN and not targets[name].is_new
            }
            for name, commit in self._writer.rewind(stamps).items():
                found[name] = found[name]._replace(commit=_UNWRITTEN if commit is None else commit)
            places = {name: self._claim(database, target, found.get(name)) for name, target in targets.items()}
        return targets, {name: place for name, place in places.items() if place.commit != _UNWRITTEN}

    def _layout(self, element: Element, row: _Stored | None) -> Layout | None:
        """None unless the table is this writer's to alter."""
        writer = self._writer
        if row and (row.log_id, row.output.lower()) == (writer.log_id, element.name.lower()):
            return msgspec.json.decode(row.layout, type=Layout) if row.epoch <= writer.epoch else None
        return None

    def _lock(self, database: TableDatabase, table: str) -> _Stored | None:
        # Writing the row waits for any transaction that has moved it, such as the last of a writer that was killed.
        locking = f"UPDATE {self._places} SET epoch = epoch WHERE table_name = {database.mark}1"
        rows = database.execute(f"{locking} RETURNING output, log_id, epoch, commit_number, layout", table).fetchall()
        return _Stored(*rows[0]) if rows else None

    def _claim(self, database: TableDatabase, target: Target, row: _Stored | None) -> Place:
        mark, writer = database.mark, self._writer
        stored = None if target.is_new else row
        if stored:
            self._check(stored, target)
        commit, is_empty = stored.commit if stored else _UNWRITTEN, target.is_empty()
        if stored is None and not is_empty:
            raise Halted(
                f"The table {target.name} in {database.name} has rows that {self._places_table} does not account for, "
                "and writing to it could lose or repeat some. Empty it, or name another table."
            )
        values = target.name, target.element.name, writer.log_id, writer.epoch, commit
        output, log_id, epoch, number, layout = (f"{mark}{each}" for each in range(2, 7))
        database.execute(
            f"UPDATE {self._places} SET output = {output}, log_id = {log_id}, epoch = {epoch}, "
            f"commit_number = {number}, layout = {layout} WHERE table_name = {mark}1"
            if row
            else f"INSERT INTO {self._places} VALUES ({mark}1, {output}, {log_id}, {epoch}, {number}, {layout})",
            *values,
            msgspec.json.encode(target.layout).decode(),
        )
        return Place(commit, partial=is_empty and target.element.is_window)  # Someone may have emptied it.

    def _check(self, stored: _Stored, target: Target) -> None:
        writer = self._writer
        if stored.log_id != writer.log_id:
            fault = f"belongs to the log {stored.log_id}, and this data folder holds {writer.log_id}"
        elif stored.output.lower() != target.element.name.lower():
            fault = f"holds {stored.output}, not {target.element.name}"
        elif stored.epoch > writer.epoch:
            fault = f"was written by start {stored.epoch} of a copy of this data folder, and this is {writer.epoch}"
        elif stored.commit > writer.commit:
            fault = f"is at commit {stored.commit}, and this log ends at {writer.commit}"
        else:
            return
        cure = "Name another table, or drop this one to have it written anew."
        raise Halted(f"The table {target.name} in {self._session.name} {fault}. {cure}")

    async def send(self, stream: str, records: pa.Table) -> None:
        self._sent[stream].append(records)  # No transaction stays open between publications, to keep others waiting.

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        targets, sent, self._sent = self._targets, self._sent, defaultdict(list)
        commits = self._commits | dict(places)
        rows = [(*row, commits[name]) for name, row in self._rows().items()]

        def write(database: TableDatabase) -> None:
            statement = f"UPDATE {self._places} SET commit_number = {database.mark}5 WHERE {_ours(database)}"
            with database.transaction():
                if not all(database.execute(statement, *row).rowcount for row in rows):
                    raise self._displaced()
                for stream, tables in sent.items():
                    targets[stream].append(pa.concat_tables(tables, promote_options="default"))  # Some are marked.
                for change in changes:
                    targets[change.window].apply(change)

        await self._session.run(write)
        self._commits = commits

    async def probe(self) -> None:
        targets, rows = self._targets, self._rows()

        def check(database: TableDatabase) -> None:
            for name, row in rows.items():
                targets[name].is_empty()  # Which fails if it has been dropped.
                if not database.execute(f"SELECT 1 FROM {self._places} WHERE {_ours(database)}", *row).fetchall():
                    raise self._displaced()

        await self._session.run(check)

    def _rows(self) -> dict[str, tuple[str, str, int, int]]:
        """What the places should hold for each output, as `_ours` takes it."""
        writer = self._writer
        return {e.name: (table, writer.log_id, writer.epoch, self._commits[e.name]) for e, table in self._tables}

    def _displaced(self) -> Unavailable:
        return Unavailable(f"Something else has changed {self._places_table} in {self._session.name}.")

    async def close(self) -> None:
        self._sent.clear()
        self._session.close()


def _ours(database: TableDatabase) -> str:
    columns = ("table_name", "log_id", "epoch", "commit_number")
    return " AND ".join(f"{column} = {database.mark}{number}" for number, column in enumerate(columns, 1))
