"""Drives an engine the hard way: from room for one row, in random batches, and across restores from its snapshot."""

from collections import Counter, defaultdict

import pyarrow as pa

from postline.views.engine import Engine
from postline.views.events import Code, Events, Op, Outcome, Time, record_schema
from postline.views.plan.program import Access
from postline.views.sql import compile_program

NOW = Time(now=1_800_000_000_000_000)


def rows_of(table, columns):
    return list(zip(*(table[column.name].to_pylist() for column in columns), strict=True))


class Driver:
    """Keeps what a sink would: every record of each stream, and a copy of each window made from its changes."""

    def __init__(self, random, program):
        self.random = random
        self.program = compile_program({"views.sql": program}) if isinstance(program, str) else program
        self.windows = [e for e in self.program.elements if e.is_window and e.access is not Access.LOCAL]
        self.engine = self.new_engine()
        self.streams = defaultdict(list)
        self.copies = defaultdict(dict)
        self.answers = {}
        self.generated_rejects = []

    def new_engine(self):
        watches = [("copy", window.name) for window in self.windows]
        return Engine(self.program, watches=watches, capacity=1, seed=self.random.getrandbits(32))

    def restart(self):
        self.copy_changes()
        snapshot = self.engine.snapshot()
        self.engine = self.new_engine()
        self.engine.restore(snapshot)

    def restore(self):
        """As `restart`, without compiling again."""
        self.copy_changes()
        self.engine.restore(self.engine.snapshot())

    def post(self, events, time=NOW):
        """Post (input, op, values) in random batches, and give each one's outcome, or its code if rejected."""
        numbers = range(self.engine.next_event, self.engine.next_event + len(events))
        while events:
            size = self.random.choice([1, 2, 7, 100])
            self.post_at_once(events[:size], time, is_followed=size < len(events) and self.random.random() < 0.5)
            events = events[size:]
        return [self.answers.get(number, "POSTED") for number in numbers]

    def post_at_once(self, events, time=NOW, is_followed=False):
        self._note(posting := self.engine.post(self.batch(events, time), is_followed=is_followed), not is_followed)
        return posting

    def upsert(self, name, *rows, time=NOW):
        """As `post`, for rows that give each column in order."""
        names = [column.name for column in self.program[name].columns]
        return self.post([(name, Op.UPSERT, dict(zip(names, row, strict=True))) for row in rows], time)

    def tick(self, time):
        self._note(self.engine.post(Events({}, time=time)))

    def _note(self, posting, may_read=True):
        for answer in posting.answers.to_pylist():
            verdict = Code(answer["code"]) if answer["code"] else Outcome(answer["outcome"])
            self.answers[answer["event"]] = verdict.name
        for name, records in posting.streams.items():
            self.streams[name] += rows_of(records, self.program[name].columns)
        for name, keys in posting.deletions.items():
            for key in rows_of(keys, self.program[name].key_columns):
                self.copies[name].pop(key, None)
        if posting.generated_rejects:
            self.generated_rejects += [(r["key"], Code(r["code"]).name) for r in posting.generated_rejects.to_pylist()]
        if may_read and self.random.random() < 0.3:
            self.copy_changes()

    def batch(self, events, time):
        records = defaultdict(list)
        for name, op, values in events:
            given = bytes(column.name in values for column in self.program[name].columns)
            records[name].append(values | {"_op": op, "_given": given})
        order = pa.array([list(records).index(name) for name, _, _ in events], pa.uint16())
        schemas = {name: record_schema(self.program[name]) for name in records}
        return Events({name: pa.RecordBatch.from_pylist(records[name], schemas[name]) for name in records}, order, time)

    def copy_changes(self):
        for window in self.windows:
            changed = self.engine.changed_rows("copy", window.name)
            keys = rows_of(changed, window.key_columns) or [()] * len(changed)
            self.copies[window.name].update(zip(keys, rows_of(changed, window.visible_columns), strict=True))

    def rows(self, name):
        element = self.program[name]
        if not element.is_window:
            return Counter(self.streams[name])
        rows = Counter(rows_of(self.engine.rows(name), element.visible_columns))
        self.copy_changes()
        if element.key:
            assert Counter(self.copies[name].values()) == rows, f"the changes of {name} do not add up to its rows"
        return rows
