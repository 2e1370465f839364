"""Log retention: removes the oldest segments that are past a limit, unless recovery or a sink may need them.

Recovery needs the log after the older of two sound snapshots, and the runs of ids that those leave out. Any of these
could be made again from the log that is about to go, so each is read through first.
"""

import logging
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from postline.daemon.log_settings import LogSettings
from postline.daemon.storage.checksums import RUN, SNAPSHOT, check_file, check_runs_exist
from postline.daemon.storage.files import Damaged, numbered
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.segments import SEGMENT

_SECONDS_A_DAY = 86_400
_logger = logging.getLogger(__name__)


class Retention:
    def __init__(self, folder: DataFolder, settings: LogSettings) -> None:
        self._folder, self._settings = folder, settings
        self._sound: set[Path] = set()

    def apply(self, delivered: int, now: float) -> None:
        """No sink needs the commits up to `delivered`. It blocks."""
        log, firsts = self._folder.log, self._past_limit(now)
        if not any(first <= delivered + 1 for first in firsts):
            return
        spare = min(delivered, self._fallback_commit())
        if first := max((first for first in firsts if first <= spare + 1), default=0):
            log.remove_before(first)
            _logger.info("Retention removed the log before commit %d.", first)

    def _past_limit(self, now: float) -> list[int]:
        """The first commit of each segment that follows one that is too old, or that makes the log too large."""
        days, gib, log = self._settings.retention_days, self._settings.retention_gib, self._folder.log
        sizes = {first: path.stat().st_size for first, path in numbered(log.folder, SEGMENT).items()}
        total, firsts = sum(sizes.values()), []
        for first, following in pairwise(sizes):
            is_over = first < log.first_commit or (gib is not None and total > gib * (1 << 30))
            if following > log.last_commit or not (
                is_over or (days is not None and now - self._logged_at(following - 1) > days * _SECONDS_A_DAY)
            ):
                break
            total -= sizes[first]
            firsts.append(following)
        return firsts

    def _logged_at(self, commit: int) -> float:
        with closing(self._folder.log.frames(commit - 1, commit)) as frames:
            return float(next(frames)[1].notes["time_us"] / 1e6)

    def _fallback_commit(self) -> int:
        folder = self._folder
        snapshots = [*numbered(folder.path / "snapshots", SNAPSHOT).items()][-2:]
        needed = {path for _, path in snapshots} | set((folder.path / "ids").glob(f"*{RUN}"))
        self._sound &= needed
        try:
            for path in needed - self._sound:
                check_file(path, folder.log_id, path.suffix)
                self._sound.add(path)
            for _, path in snapshots:
                check_runs_exist(path, folder.log_id, folder.path / "ids")
        except Damaged as damage:
            _logger.error("Retention is held up, because %s is damaged: %s.", damage.path, damage.how)
            return 0
        except FileNotFoundError:  # Merged or thinned out just now.
            return 0
        return snapshots[0][0] if len(snapshots) == 2 else 0
