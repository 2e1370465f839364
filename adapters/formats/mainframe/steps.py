"""The plan that compiled code follows through a record: a step for each field, and the tables that steps point to."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from postline.views.staging import Bool, Span


class Way(IntEnum):
    """How a field's bytes are read."""

    TEXT = 0
    ZONED = 1  # Edited numbers too.
    PACKED = 2
    BINARY = 3
    IEEE_FLOAT = 4
    IBM_FLOAT = 5
    LIST = 6  # It is followed by a step for its count, and then those of its struct.
    ABSENT = 7


class Trait(IntFlag):
    SIGNED = 1
    BLANK_IS_ZERO = 2
    PRINTS_POINT = 4
    KEEPS_BLANKS = 8  # Its column is TEXT.
    IS_TIME = 16  # Its column is a DATE or a TIMESTAMP.
    IS_ALTERNATIVE = 32  # Another column reads the same bytes in another way.


class Step(NamedTuple):
    way: Way
    offset: int = 0  # In the record, for the first occurrence.
    size: int = 0
    digits: int = 0  # For a list, its items at most.
    scale: int = 0  # For a list, the fields of its struct.
    traits: Trait = Trait(0)
    table: int = 0  # Where its characters' meanings start among the tables.
    label: int = 0  # For a struct's field: where its name is among the tables, as JSON, and that text's length.
    label_bytes: int = 0


STEP_BYTES = 8 * len(Step._fields)


class StagedStep:
    def __init__(self, words: Span) -> None:
        words = words.part(0, STEP_BYTES)
        self.way, self.offset, self.size, self.digits, self.scale = (words.get(n) for n in range(5))
        self.traits, self.table, self.label, self.label_bytes = (words.get(n) for n in range(5, 9))

    def has(self, trait: Trait) -> Bool:
        return self.traits & int(trait) != 0


NULL, WRONG = -1, -2  # What reading a field gives in place of its text's length.
