"""What a revision tells whoever asked for it, while it runs and when it is over."""

from msgspec import Struct

from postline.daemon.history.differences import WindowDifference


class Activity(Struct):
    doing: str
    commit: int = 0
    last_commit: int = 0
    events: int = 0

    @property
    def commits_left(self) -> int:
        return self.last_commit - self.commit


class Report(Struct):
    commit: int | None  # Where it took effect, unless it was a dry run.
    version: int
    added: list[str]
    changed: list[str]
    removed: list[str]
    events_replayed: int
    windows: dict[str, WindowDifference]
    streams: dict[str, dict[str, int]]  # The events adjusted, and the records of each kind.
