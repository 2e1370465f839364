"""Holds the model's ledger at every commit, and judges all that the daemon shows by it.

From the daemon it learns only which arrivals and revisions went into which commit. A commit that anyone outside has
seen must survive. Any other may be lost in a crash, and then the model forgets it too.
"""

import asyncio
import json
from collections import Counter
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Arrival, Part
from postline.daemon.books import Books
from postline.daemon.storage.log import SegmentLog
from postline.views.events import Code, Outcome
from postline.views.sql import compile_program
from tests.simulator.model import SQL, STREAMS, UNREADABLE, WINDOWS, Ledger

PROGRAMS = {factor: compile_program({"views.sql": SQL.format(factor=factor)}) for factor in (1, 2)}


@cache
def _decoder(name):
    return formats.decoder(PROGRAMS[1][name])


def rows_of(output, table):
    """As the model has them."""
    columns = [table[name].to_pylist() for name in (STREAMS | WINDOWS)[output]]
    return [tuple(each if isinstance(each, str) else int(each) for each in row) for row in zip(*columns, strict=True)]


class Auditor:
    def __init__(self, tally):
        self._tally = tally
        self.ledgers = [Ledger()]  # By commit.
        self.seen = 0
        self.faults = []
        self.refusals = []  # Of a restatement. Only damage excuses one, and the model follows no further.
        self._arrivals, self._entries, self._commits = {}, {}, {}

    def require(self, holds, fault):
        """The fault is also noted, since the daemon may swallow the exception or die first."""
        if not holds:
            self.faults.append(fault)
            raise AssertionError(fault)

    def require_equal(self, shown, wanted, what):
        if shown != wanted:
            self.require(False, f"{what} is {shown}, and should be {wanted}")

    def arrival(self, name, records, *, offset=None, **details):
        """With an `offset`, they are a topic's records from that one on."""
        lines = [each if each == UNREADABLE else json.dumps(each) for each in records]
        messages, _ = formats.split_lines("\n".join(lines).encode())
        part = Part(_decoder(name).decode(messages), messages.take, lambda rows: rows.cast(pa.string()))
        arrival = Arrival({name: part}, **details)
        self._arrivals[id(arrival)] = arrival, name, records, offset
        return arrival

    def see(self, commit):
        """The ledger at a commit that has been shown to someone outside."""
        self.require(commit < len(self.ledgers), f"commit {commit} was shown before it was written")
        self.seen = max(self.seen, commit)
        return self.ledgers[commit]

    def acknowledged(self, arrival):
        self.require(id(arrival) in self._commits, "an arrival was acknowledged before it was written")
        self.see(self._commits[id(arrival)])

    def recovered(self, commit):
        self.require(commit >= self.seen, f"commit {self.seen} was seen, and recovery ends at {commit}")
        self.require(commit < len(self.ledgers), f"recovery ends at commit {commit}, which had been lost or never made")
        del self.ledgers[commit + 1 :]

    @contextmanager
    def watching(self):
        post, append = Books.post, SegmentLog.append

        def noting_post(books, arrival, *arguments, **named):
            entry = post(books, arrival, *arguments, **named)
            self._entries[id(entry)] = entry, self._arrivals.get(id(arrival))
            return entry

        def noting_append(log, commits):
            for commit in commits:
                self._follow(commit)
            return append(log, commits)

        with patch.object(Books, "post", noting_post), patch.object(SegmentLog, "append", noting_append):
            yield

    def _follow(self, commit):
        self.require_equal(commit.number, len(self.ledgers), "the next commit's number")
        self.ledgers.append(ledger := self.ledgers[-1].copy())
        for entry in commit.entries:
            if entry.revision:
                self._revise(ledger, entry.revision)
            elif entry.adjusted is not None and "journal" in entry.streams:
                lines = rows_of("journal", entry.streams["journal"])
                self.require(Counter(lines) <= ledger.owed, f"the adjustments {lines} are not among {ledger.owed}")
                ledger.adjust(lines)
            elif len(entry.events):
                self._post(ledger, entry, *self._entries[id(entry)][1])

    def _post(self, ledger, entry, arrival, name, records, offset):
        self._commits[id(arrival)] = len(self.ledgers) - 1
        if offset is not None:
            self.require_equal(offset, ledger.offsets.get(name, 0), f"the next offset of {name}")
            ledger.offsets[name] = offset + len(records)
        wanted = [ledger.post(name, record) for record in records]
        self.require_equal(_answers(entry), wanted, f"the answer to {records}")

    def _revise(self, ledger, revision):
        self.require(not ledger.owed, f"a revision comes before the adjustments {ledger.owed}")
        self._tally[f"{revision.kind} revisions"] += 1
        if revision.kind == "refused":
            self.refusals += revision.reasons
            asyncio.get_running_loop().is_dead = True
        elif revision.kind == "restate":
            ledger.restate(self.ledgers[revision.cut])
        else:
            (factor,) = (each for each in PROGRAMS if SQL.format(factor=each) in revision.texts.values())
            ledger.apply(factor, revision.kind)


def _answers(entry):
    answers = ["posted"] * len(entry.events)
    for each in entry.answers.select(["row", "outcome", "code"]).to_pylist():
        if each["row"] is not None:
            answers[each["row"]] = (Code(each["code"]) if each["code"] else Outcome(each["outcome"])).name.lower()
    return answers
