"""A job's SQL, in which `$name` is a value."""

import asyncio
import os
import re
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import sqlglot

from postline.daemon.jobs.values import DATES, Values, value_of
from postline.daemon.query.limits import RUNNING_MAX, Limits, QueryError
from postline.daemon.query.messages import Question
from postline.views.plan.program import Element, Program

if TYPE_CHECKING:
    from postline.daemon.query.queries import Queries
    from postline.daemon.query.standpoint import Standpoint


class Asker:
    """Steps take turns here, or many side by side would be turned away."""

    def __init__(self, latest: Callable[[], "Standpoint"]) -> None:
        self._latest, self._asking = latest, asyncio.Semaphore(RUNNING_MAX)

    async def query(self, sql: str, values: Values) -> tuple[int, bytes]:
        """As in Ledger."""
        try:
            async with self._asking:
                result = await self._queries.answer(bound(sql, values), self._latest())
        except QueryError as error:
            raise _plainly(error) from None
        return result.commit, b"".join(result.pieces)

    @cached_property
    def _queries(self) -> "Queries":
        from postline.daemon.query.queries import Queries

        return Queries(Limits.of(os.environ))


def parameters_in(sql: str) -> list[str]:
    """Raises QueryError."""
    return [name for name, _, _ in _parameters(sql)]


def bound(sql: str, values: Values) -> str:
    """Each value goes as hexadecimal digits, which DuckDB folds into a constant. So none of its text is read as SQL."""
    return _replaced(sql, lambda name: f"decode(unhex('{value_of(name, values).encode().hex()}'))")


def selection(element: Element, where: str) -> str:
    columns = ", ".join(_quoted(column.name) for column in element.visible_columns)
    return f"SELECT {columns} FROM {_quoted(element.name)}" + f" WHERE (\n{where}\n)" * bool(where)


def column_types(sql: str, program: Program) -> dict[str, str]:
    """Plans a query over empty tables. Raises QueryError."""
    from postline.daemon.query.database import Database
    from postline.daemon.query.standpoint import catalog_of

    tables, unreadable = catalog_of(program)
    try:
        with Database(Question(_replaced(sql, lambda _: "NULL"), [*tables.values()], unreadable, Limits())) as database:
            database.plan()
            return database.types
    except QueryError as error:
        raise _plainly(error) from None


def _plainly(error: QueryError) -> QueryError:
    """Without its place, which is in text that the user did not write."""
    return QueryError(re.sub(r"^query:\d+:\d+: ", "", str(error).partition("\n")[0]), error.status)


def _replaced(sql: str, expression: Callable[[str], str]) -> str:
    for name, start, end in reversed(_parameters(sql)):
        sql = f"{sql[:start]} CAST({expression(name)} AS {'DATE' if name in DATES else 'TEXT'}) {sql[end:]}"
    return sql


def _parameters(sql: str) -> list[tuple[str, int, int]]:
    try:
        tokens = sqlglot.tokenize(sql, read="duckdb")
    except sqlglot.TokenError:
        raise QueryError("A quotation or a comment is not closed.") from None
    signs = ((sign, word) for sign, word in pairwise(tokens) if sign.token_type is sqlglot.TokenType.PARAMETER)
    return [(sql[word.start : word.end + 1], sign.start, word.end + 1) for sign, word in signs if sign.text == "$"]


def _quoted(name: str) -> str:
    return sqlglot.exp.to_identifier(name, quoted=True).sql("duckdb")
