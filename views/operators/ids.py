"""The ids that a stream has seen. Each keeps one word: a digest of its record's values, over a byte of its verdict."""

from dataclasses import dataclass

from postline.views.events import Code
from postline.views.functions.reason import Reason, listing
from postline.views.operators.answers import DUPLICATE
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.buffer import OK, PARKED, Arena
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hash_index import Probe
from postline.views.runtime.hashing import digest
from postline.views.runtime.rows import KeyedRows
from postline.views.staging import Bool, Int, select, when

_VERDICT = 0xFF


@dataclass(frozen=True, eq=False)
class Sighting:
    probe: Probe
    digest: Int


class Ids(KeyedRows):
    def __init__(self, arena: Arena, reason: Reason, stream: Element) -> None:
        self._reason, self._stream, self._word = reason, stream, len(stream.key)
        super().__init__(arena, [*stream.key_columns, Column("_verdict", BIGINT, nullable=False)], range(self._word))

    def id_of(self, row: Row) -> Row:
        return [row[column].not_null() for column in self._stream.key]

    def _digest(self, row: Row) -> Int:
        """By name and leaving out NULLs, so that adding a nullable column changes no digest."""
        total = Int.of(0)
        for index, (column, value) in enumerate(zip(self._stream.columns, row, strict=True)):
            if index not in self._stream.key:
                total += select(value.null, Int.of(0), digest(column.name, [value]))
        return total & ~_VERDICT

    def look_for(self, row: Row) -> Sighting:
        """Also makes room to remember the id, and so may give FULL."""
        self.reserve(self.id_of(row))
        return Sighting(self.probe(self.id_of(row)), self._digest(row))

    def recall(self, sighting: Sighting, row: Row) -> tuple[Int, Bool]:
        """The status for a record whose id has been seen, and whether that repeats an earlier answer."""
        word = self.at(sighting.probe.row).get(self._word).number
        verdict, repeats = word.signed(8).signed(64), word & ~_VERDICT == sighting.digest
        with when(~repeats | (verdict != OK), likely=False):
            named = [*listing((column.name for column in self._stream.key_columns), self.id_of(row))]
            for condition, words in (
                (verdict == PARKED, " is already parked"),
                (verdict != PARKED, " has already been rejected, so a corrected record needs a new id"),
                (~repeats, " was already sent with other values"),
            ):
                with when(condition):
                    self._reason.say("the record with ", *named, words)
        status = select(verdict == OK, Int.of(DUPLICATE), verdict)
        return select(repeats, status, Int.of(Code.ID_REUSED)), repeats & (verdict != OK)

    def remember(self, sighting: Sighting, row: Row, status: Int) -> None:
        with when(status != Code.BAD_VALUE):
            self.put([*self.id_of(row), Datum.of_int(sighting.digest | status & _VERDICT)], sighting.probe)

    def revise(self, row: Row, status: Int) -> None:
        """A parked event has come to its end."""
        seen = self.find(self.id_of(row))
        record = self.at(seen)
        record.set(self._word, Datum.of_int(record.get(self._word).number & ~_VERDICT | status & _VERDICT))
        with when(status == Code.BAD_VALUE):
            self.remove(seen)
