"""A worker's part of a query, in the test's own process."""

import json

from postline.daemon.query.database import Database
from postline.daemon.query.limits import Limits
from postline.daemon.query.messages import Question
from postline.daemon.query.records import Records
from postline.daemon.query.standpoint import catalog_of


def ask(sql, program, log=None, extents=None):
    """`extents` keeps what is learned of segments, by stream."""
    tables, unreadable = catalog_of(program)
    extents = {} if extents is None else extents
    with Database(Question(sql, list(tables.values()), unreadable, Limits())) as database:
        needs = database.plan()
        rows = {
            table: Records(table, log, need, extents.setdefault(table.name, {}), lambda *_: None) if log else []
            for table, need in needs.items()
        }
        database.fill(rows, 0)
        return [json.loads(line) for line in b"".join(database.lines()).splitlines()]
