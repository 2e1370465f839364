"""A query's text, as DuckDB's own parser sees it: one SELECT, over the program's tables and nothing else.

DuckDB is locked out of files, the network and extensions whatever a query says. These refusals come first so that
they can say where the fault is, and so that a query learns nothing of the machine.
"""

import json
import re
from typing import Any

import duckdb

from postline.daemon.query.limits import QueryError
from postline.daemon.query.messages import Question, Table
from postline.daemon.query.needs import Node, nodes
from postline.views.faults import Fault, did_you_mean

_READING_NODES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "repeat", "unnest")
_INWARD_FUNCTIONS = ("current_setting", "json_serialize_plan", "write_log")
_ENDS_IN_OFFSET = re.compile(r":\d\d(\.\d*)? *[-+](?!00:?(00)?\s*$)\d[\d:]*\s*$")
TOO_DEEP = "The query is nested too deeply."
_ONE_SELECT = "A query is one SELECT, and can change nothing."


class Statement:
    def __init__(self, question: Question) -> None:
        self._question, self._text = question, question.sql.encode()
        self._tables = {table.name.lower(): table for table in question.tables}

    def tables(self, connection: duckdb.DuckDBPyConnection) -> list[Table]:
        """Vet the query, and give the tables that it names."""
        statements = connection.extract_statements(self._question.sql)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            is_pivot = [each.type.name for each in statements] == ["MULTI"]
            raise QueryError(_ONE_SELECT + " A PIVOT must list its values: ON column IN (…)." * is_pivot)
        tree = ask(connection, "json_serialize_sql(?, skip_null := true)", self._question.sql)
        if tree["error"]:
            raise QueryError(_ONE_SELECT)
        found = list(nodes(tree))
        own_names = {each["key"].lower() for node in found for each in node.get("cte_map", {}).get("map", ())}
        named = {}
        for node in found:
            self._vet(node)
            if node.get("type") == "BASE_TABLE" and (table := self._table(node, own_names)):
                named[table.name] = table
        return list(named.values())

    def is_listing(self) -> bool:
        """Whether it may be SHOW TABLES, which names none of them."""
        return b"show" in self._text.lower()

    def body(self) -> str:
        """The text up to any final semicolon."""
        ends = (start for start, _ in duckdb.tokenize(self._question.sql) if self._text[start : start + 1] == b";")
        return self._text[: next(ends, None)].decode()

    def explained(self, error: duckdb.Error, shift: int = 0) -> QueryError:
        """`shift` is how many bytes came before the query in the text that DuckDB was given."""
        try:
            details = json.loads(str(error)[str(error).index("{") :])
            message = details["exception_message"]
        except (ValueError, KeyError):
            return QueryError(str(error))
        if "max_expression_depth" in message:
            return QueryError(TOO_DEEP)
        if details.get("error_subtype") == "COLUMN_NOT_FOUND" and "name" in details:
            candidates = details.get("candidates", "").split(",")
            if hint := did_you_mean(details["name"], [each.rpartition(".")[2] for each in candidates]):
                message = f"There is no column {details['name']}.{hint}"
        start, length = json.loads(details.get("location", "[-1, 0]"))
        return self._fault(message.replace("\n", " ").strip(), start - shift, length)

    def _table(self, node: Node, own_names: set[str]) -> Table | None:
        name = ".".join(node["qualified_name"]["path"])
        if name.lower() in self._tables or name.lower() in own_names:
            return self._tables.get(name.lower())
        if reason := self._question.unreadable.get(name.lower()):
            raise self._fault_at(node, reason)
        hint = did_you_mean(name, [*(table.name for table in self._question.tables), *own_names])
        raise self._fault_at(node, f"There is no window or stream {name}.{hint or ' SHOW TABLES lists them.'}")

    def _vet(self, node: Node) -> None:
        kind = str(node.get("type"))
        if kind.endswith("_NODE") and kind not in _READING_NODES:
            raise QueryError(_ONE_SELECT)
        if (
            kind == "TABLE_FUNCTION"
            and (name := node["function"].get("function_name", "")).lower() not in _TABLE_FUNCTIONS
        ):
            allowed = ", ".join(_TABLE_FUNCTIONS)
            raise self._fault_at(
                node, f"A query reads only the program's data, so {name} is refused. FROM takes {allowed}."
            )
        if kind == "FUNCTION" and node["function_name"].lower() in _INWARD_FUNCTIONS:
            raise self._fault_at(node, f"A query reads only the program's data, so {node['function_name']} is refused.")
        if kind == "OPERATOR_CAST" and _drops_offset(node):
            raise self._fault_at(node, "DuckDB would ignore the offset in a TIMESTAMP. Write TIMESTAMPTZ.")

    def _fault_at(self, node: Node, message: str) -> QueryError:
        return self._fault(message, node.get("query_location", -1), node.get("query_location_length", 1))

    def _fault(self, message: str, start: int, length: int) -> QueryError:
        if not 0 <= start <= len(self._text):
            return QueryError(message)
        before = self._text[:start].decode(errors="ignore").split("\n")
        line = self._question.sql.split("\n")[len(before) - 1]
        length = len(self._text[start : start + length].decode(errors="ignore"))
        return QueryError(str(Fault("query", len(before), len(before[-1]) + 1, message, line, length)))


def ask(connection: duckdb.DuckDBPyConnection, call: str, sql: str) -> Any:
    """What one of DuckDB's functions says of a query, in JSON."""
    return json.loads(connection.execute(f"SELECT {call}", [sql]).fetchall()[0][0])


def _drops_offset(cast: Node) -> bool:
    target, text = cast.get("type_expr", {}).get("type_name", ""), cast["child"].get("literal", {}).get("text", "")
    return target.lower() in ("timestamp", "datetime") and _ENDS_IN_OFFSET.search(text[-40:]) is not None
