"""The log as it stood at one commit, read by any thread or process while the daemon appends to it.

Commits, times and event numbers all rise along the log, so a segment's first frame is enough to bisect by.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from postline.daemon.query.limits import QueryError
from postline.daemon.storage.files import Damaged, numbered
from postline.daemon.storage.frames import Frame, FrameReader


class LogPrefix:
    """A segment is known by its first commit. Every method blocks."""

    def __init__(self, folder: Path, log_id: str, commit: int) -> None:
        """`commit` must be durable."""
        self._log_id, self.commit = log_id, commit
        self._paths = numbered(folder, ".log")
        self._firsts = [first for first in self._paths if first <= commit]
        self._ends = dict(zip(self._paths, [first - 1 for first in self._paths][1:], strict=False))
        self._openings: dict[int, Frame] = {}

    def between(self, commits: tuple[int, int], times_us: tuple[int, int]) -> list[int]:
        """The segments that may hold a commit in both of these ranges, which include their ends."""
        start = max(bisect_right(self._firsts, commits[0]), self._count_up_to("time_us", times_us[0] - 1))
        stop = min(bisect_right(self._firsts, commits[1]), self._count_up_to("time_us", times_us[1]))
        if not start and commits[0] <= self.commit:
            self._require_beginning()
        return self._firsts[max(start - 1, 0) : stop]

    def holding_event(self, event: int) -> tuple[int, int | None]:
        """Its segment, and the first event of the next, if there is one."""
        if not (count := self._count_up_to("first_event", event)):
            raise QueryError(f"Event {event} was parked, and posted after the log of its arrival was removed.", 409)
        following = self._opening(self._firsts[count]).notes["first_event"] if count < len(self._firsts) else None
        return self._firsts[count - 1], following

    def commit_at(self, time_us: int) -> int:
        """The last commit that was logged at or before this time, or 0 if none was."""
        commit = 0
        if count := self._count_up_to("time_us", time_us):
            with self.reading(self._firsts[count - 1]) as (_, frames):
                for frame in frames:
                    if frame.notes["time_us"] > time_us:
                        break
                    commit = frame.commit
        else:
            self._require_beginning()
        return commit

    def is_whole(self, segment: int) -> bool:
        """Whether it will grow no more, and lies wholly within the commit."""
        return segment in self._ends and self._ends[segment] <= self.commit

    @contextmanager
    def reading(self, segment: int, start: int = 0) -> Iterator[tuple[FrameReader, Iterator[Frame]]]:
        """Its frames, less most of those before the commit `start`."""
        path, last = self._paths[segment], min(self._ends.get(segment, self.commit), self.commit)

        def frames() -> Iterator[Frame]:
            for frame in reader:
                yield frame
                if frame.is_last and frame.commit == last:
                    return  # What follows may be half written.
            raise Damaged(path, f"it ends before commit {last}, and no segment goes on from there")

        try:
            with FrameReader(path, self._log_id) as reader:
                if start > segment:
                    reader.skip_towards(min(start, last))
                yield reader, frames()
        except FileNotFoundError:
            raise QueryError(f"The log from commit {segment} was removed as the query ran.", 409) from None

    def _count_up_to(self, note: str, value: int) -> int:
        return bisect_right(self._firsts, value, key=lambda segment: self._opening(segment).notes[note])

    def _opening(self, segment: int) -> Frame:
        if segment not in self._openings:
            with self.reading(segment) as (_, frames):
                self._openings[segment] = next(frames)
        return self._openings[segment]

    def _require_beginning(self) -> None:
        if (first := min(self._paths, default=self.commit + 1)) > 1:
            cure = f"To read what is left of a stream, ask for _commit >= {first}."
            raise QueryError(f"The log before commit {first} has been removed, and this needs it. {cure}", 409)
