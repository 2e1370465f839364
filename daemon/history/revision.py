"""A revision: a change to the rules, or to the past. It is logged at the commit where it takes effect."""

from collections.abc import Sequence
from typing import Literal

import msgspec

NOT_YET = 1 << 62  # The commit of a revision that is still being worked out.


class Revision(msgspec.Struct, frozen=True, omit_defaults=True):
    """`keep` and `rebuild` apply a program. `restate` has late rows count from the start, unless it is `refused`."""

    kind: Literal["keep", "rebuild", "restate", "refused"]
    commit: int = NOT_YET
    texts: dict[str, str] = {}  # The program's files.
    cut: int = 0  # The late rows that were logged up to this commit are dealt with.
    first_affected: int = 0  # No earlier event is.
    pins: dict[str, bytes] = {}  # By window, as Arrow: the records that its changed keys had come to at the cut.
    frames: int = 0  # In its file of adjustments.
    reasons: list[str] = []  # For a refusal.
    is_settled: bool = False  # No row has come late since the refusal's cut.


def encoded(revisions: Sequence[Revision]) -> bytes:
    return msgspec.msgpack.encode(revisions)


def decoded(data: bytes) -> tuple[Revision, ...]:
    return msgspec.msgpack.decode(data, type=tuple[Revision, ...])
