"""The generations of a followed file: each is what was written to it between two rotations.

Rotation renames, copies, truncates and compresses, and inodes are used again, so a generation is known by its content:
by its first line, and by the bytes just before the point that it has been read to. Its marks are `NUMBER/FIELD`.
"""

import os
import re
from dataclasses import dataclass, fields
from typing import Self

from postline.adapters.files.settling import fingerprint

TAIL_BYTES = 4096
_HOLE_STEP_BYTES = 1 << 20


@dataclass
class Generation:
    number: int
    start: int = 0  # Past the zeros that a writer leaves if it does not append, and the file is truncated under it.
    offset: int = 0
    lines: int = 0
    head_bytes: int = 0  # Up to the end of the first record.
    head: int = 0
    tail: int = 0
    inode: int = 0
    is_closed: int = 0  # The followed name has gone on to another.

    @classmethod
    def all_in(cls, marks: dict[str, int]) -> list[Self]:
        numbers = sorted(int(found[1]) for key in marks if (found := re.fullmatch(r"(\d+)/offset", key)))
        return [cls(*(marks[f"{number}/{field.name}"] for field in fields(cls))) for number in numbers]

    @property
    def marks(self) -> dict[str, int]:
        return {f"{self.number}/{name}": value for name, value in vars(self).items()}

    def read_on(self, descriptor: int, size: int) -> tuple[bytes, bytes] | None:
        """The tail and what follows it, or None in another generation. It is one read, so a truncation would show."""
        behind = min(self.offset - self.start, TAIL_BYTES)
        data = os.pread(descriptor, behind + size, self.offset - behind)
        if behind and fingerprint(data[:behind]) != self.tail:
            return None
        return data[:behind], data[behind:]

    def starts(self, descriptor: int) -> bool:
        return fingerprint(os.pread(descriptor, self.head_bytes, self.start)) == self.head

    def is_in(self, descriptor: int) -> bool:
        return self.starts(descriptor) and self.read_on(descriptor, 0) is not None

    def advance(self, tail: bytes, block: bytes, lines: int) -> None:
        self.offset, self.lines = self.offset + len(block), self.lines + lines
        self.tail = fingerprint((tail + block[-TAIL_BYTES:])[-TAIL_BYTES:])


def content_mark(descriptor: int, size: int) -> str:
    """The mark of a copy that ends short of its generation, by which it is known again once it is compressed."""
    behind = min(size, TAIL_BYTES)
    return f"copy/{size}-{fingerprint(os.pread(descriptor, behind, size - behind)):x}"


def is_start_of(copy: int, size: int, original: int) -> bool:
    """Judged by both ends of the copy."""
    length = min(size, TAIL_BYTES)
    return size > 0 and all(os.pread(copy, length, at) == os.pread(original, length, at) for at in (0, size - length))


def past_zeros(descriptor: int) -> int:
    start = 0
    while (block := os.pread(descriptor, _HOLE_STEP_BYTES if start else 1, start)).startswith(b"\0"):
        start += len(block) - len(block.lstrip(b"\0"))
    return start
