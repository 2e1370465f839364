"""Makes an output's table, and has it follow the view when a new program gives that other columns or another key.

Any table gains the columns that it lacks. Only a window's is ever made again, and only if it is just as Postline left
it, since then it holds nothing that the refill will not bring back.
"""

from collections.abc import Sequence

import msgspec

from postline.adapters.sql.database import TableDatabase, listed, quoted, quoted_table
from postline.views.plan.types import Column


class Layout(msgspec.Struct):
    parts: list[str]  # Of the CREATE TABLE that the view calls for.
    made: str | None  # How the database described the table, if Postline made it and nobody has altered it.


def lay_out(
    database: TableDatabase,
    name: str,
    columns: Sequence[Column],
    key: Sequence[int],
    is_window: bool,
    earlier: Layout | None,
) -> tuple[bool, Layout]:
    """Gives whether the table is new, and its layout."""
    # A stream outlives its columns: older records lack a new one, and newer records one that has gone.
    parts = [_definition(database, each) + " NOT NULL" * (is_window and not each.nullable) for each in columns]
    if key:
        kind = "UNIQUE" if any(columns[index].nullable for index in key) else "PRIMARY KEY"
        parts.append(f"{kind} ({listed([columns[index].name.lower() for index in key])})")
    if database.describe(name):
        if earlier is None or earlier.parts == parts:
            return False, Layout(parts, earlier.made if earlier else None)
        is_ours = is_window and earlier.made == _description(database, name)
        has_new_key = bool(key) and parts[-1] not in earlier.parts
        if not is_ours or (set(earlier.parts) <= set(parts) and not has_new_key):
            add_columns(database, name, columns)
            return False, Layout(parts, _description(database, name) if is_ours else None)
        database.execute(f"DROP TABLE {quoted_table(name)}")
    database.execute(f"CREATE TABLE {quoted_table(name)} ({', '.join(parts)})")
    return True, Layout(parts, _description(database, name))


def add_columns(database: TableDatabase, name: str, columns: Sequence[Column]) -> None:
    """Those that the table lacks. They allow NULL, which its rows then have."""
    stored = {column.name.lower() for column in database.describe(name)}
    for column in columns:
        if column.name.lower() not in stored:
            database.execute(f"ALTER TABLE {quoted_table(name)} ADD COLUMN {_definition(database, column)}")


def _definition(database: TableDatabase, column: Column) -> str:
    return f"{quoted(column.name.lower())} {database.type_for(column.type)}"


def _description(database: TableDatabase, name: str) -> str:
    columns = [(column.name, column.type) for column in database.describe(name)]
    return msgspec.json.encode([columns, sorted(map(sorted, database.unique_keys(name)))]).decode()
