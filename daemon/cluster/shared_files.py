"""What a shard's owner leaves in shared storage for the next: its snapshots, its old ids, and its sinks' places.

None of it is needed to be right. Without a snapshot the next owner replays more, and without the places a sink whose
other end cannot remember one sends its records again. These methods block.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from postline.daemon.cluster.shared_storage import SharedStorage
from postline.daemon.storage.files import creating, numbered, numbered_path
from postline.daemon.storage.frames import write_all
from postline.daemon.storage.snapshots import SNAPSHOT, Snapshot, Snapshots

_SNAPSHOTS_KEPT = 2
_logger = logging.getLogger(__name__)


class SharedSnapshots(Snapshots):
    def __init__(self, data: Path, log_id: str, storage: SharedStorage) -> None:
        super().__init__(data / "snapshots", log_id)
        self._ids, self._storage = data / "ids", storage

    def write(self, snapshot: Snapshot) -> int:
        """Its ids go first, since it cannot be used without them."""
        size, storage, log_id = super().write(snapshot), self._storage, self._log_id
        stored, runs = set(storage.names(f"{log_id}/ids")), set[str]()
        while missing := (runs := {path.name for path in self._ids.glob("*.ids")}) - stored:
            with suppress(FileNotFoundError):  # It has just been merged into another.
                storage.upload(self._ids / min(missing), f"{log_id}/ids/{min(missing)}")
                stored.add(min(missing))
        path = numbered_path(self._folder, snapshot.commit, SNAPSHOT)
        storage.upload(path, f"{log_id}/snapshots/{path.name}")
        *older, newest = storage.names(f"{log_id}/snapshots")
        if newest == path.name:  # Or this is a former owner, which knows too little of the ids to remove any.
            for name in older[: 1 - _SNAPSHOTS_KEPT]:
                storage.remove(f"{log_id}/snapshots/{name}")
            for name in stored - runs:
                storage.remove(f"{log_id}/ids/{name}")
        return size

    def fetch(self, last_commit: int) -> None:
        """The newest up to a commit, unless there is one as new here."""
        storage, log_id = self._storage, self._log_id
        try:
            commits = (int(name.removesuffix(SNAPSHOT)) for name in storage.names(f"{log_id}/snapshots"))
            newest = max((commit for commit in commits if commit <= last_commit), default=0)
            if newest > max(numbered(self._folder, SNAPSHOT), default=0):
                for name in storage.names(f"{log_id}/ids"):
                    if not (self._ids / name).exists():
                        storage.download(f"{log_id}/ids/{name}", self._ids / name)
                path = numbered_path(self._folder, newest, SNAPSHOT)
                storage.download(f"{log_id}/snapshots/{path.name}", path)
        except (OSError, ValueError) as error:
            _logger.warning("No snapshot could be fetched, so more of the log will be replayed: %s", error)


def share_places(storage: SharedStorage, log_id: str, places: Mapping[str, bytes]) -> None:
    """As `read_places` gave them."""
    storage.write(f"{log_id}/places", msgspec.msgpack.encode(places))


def fetch_places(storage: SharedStorage, log_id: str, data: Path) -> None:
    if (stored := storage.read(f"{log_id}/places")) is None:
        return
    places = msgspec.msgpack.decode(stored, type=dict[str, bytes])
    for path in (data / "places").iterdir():
        path.unlink()
    for name, content in places.items():
        with creating(data / "places" / Path(name).name) as descriptor:
            write_all(descriptor, [content])
