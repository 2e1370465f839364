"""The table [cluster] of `postline.toml`. Without it, one process runs the program on a data folder of its own."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from postline.adapters.kafka.access import Access, Sasl, read_access
from postline.adapters.settings import parse, within
from postline.adapters.tls import Tls

SHARDS_MAX = 256
FORMAT_SHARD = "format"  # The shard that runs the format phase. The others are named by their numbers.


class _Table(msgspec.Struct):
    group: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")]
    brokers: str | list[str]
    storage: Annotated[str, msgspec.Meta(min_length=1)]
    shards: Annotated[int, msgspec.Meta(ge=1, le=SHARDS_MAX)] = 1
    standbys: bool = True
    session_seconds: Annotated[float, msgspec.Meta(ge=1, le=1800)] = 10.0
    url: Annotated[str, msgspec.Meta(pattern=r"^https?://[^/@\s]+\Z")] | None = None
    tls: Tls | None = None
    sasl: Sasl | None = None
    member_tls: Tls | None = None


@dataclass(frozen=True)
class ClusterSettings:
    group: str
    access: Access
    storage: str  # A URI, or an absolute path.
    count: int  # Of the shards that take events.
    has_standbys: bool
    session_seconds: float
    url: str | None  # At which the other members reach this one.
    member_tls: ssl.SSLContext | None

    @property
    def topic(self) -> str:
        return f"postline-{self.group}-log"

    @property
    def is_split(self) -> bool:
        return self.count > 1

    @property
    def shards(self) -> list[str]:
        """In the order of their partitions. If the program is split, the board's comes next."""
        return [*map(str, range(self.count)), *[FORMAT_SHARD] * self.is_split]

    @property
    def head(self) -> str:
        """The shard whose owner does what only one member may: it runs the jobs, and applies programs."""
        return self.shards[-1]

    @property
    def partitions(self) -> int:
        return len(self.shards) + self.is_split


def read_cluster(table: Mapping[str, object], folder: Path) -> ClusterSettings:
    """Raises SettingsError."""
    given = parse(table, _Table, folder)
    with within("member_tls"):
        member_tls = given.member_tls.client_context() if given.member_tls else None
    return ClusterSettings(
        given.group,
        read_access(given.brokers, given.tls, given.sasl),
        given.storage if "://" in given.storage else str((folder / given.storage).resolve()),
        given.shards,
        given.standbys,
        given.session_seconds,
        given.url,
        member_tls,
    )
