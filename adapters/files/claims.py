"""An output's claim on its files: a hidden folder with a lock, the files that are unfinished, and the output's place.

Finished files are synced, the place is replaced with one that lists them, and then they are renamed into view. After
a crash, those that the place lists are renamed and the others are deleted, since the log still has their records.
"""

import fcntl
import glob
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from postline.adapters.contract import Halted, Stamp, Unavailable, Writer
from postline.adapters.files.names import claim_folder, file_name
from postline.adapters.syncing import sync_file, sync_folder

_CURE = "Publish to another folder, or remove this one's files and its {} to have them written from the start."


class _Place(msgspec.Struct):
    log: str
    epoch: int
    commit: int = 0
    files: int = 0  # How many have been shown, which numbers the next.
    renames: dict[str, str] = {}


class Claim:
    """Its methods block, and raise OSError. Making one takes the lock, and `begin` the place."""

    def __init__(self, folder: Path, output: str, writer: Writer) -> None:
        self._folder, self._hidden, self.name = folder, claim_folder(folder, output), file_name(output)
        self._path = self._hidden / "place"
        self._where, self._cure = f"{self.name} in {folder}", _CURE.format(self._hidden.name)
        self._hidden.mkdir(parents=True, exist_ok=True)
        self._lock = (self._hidden / "lock").open("w")
        try:
            self._place = self._read(writer)
        except BaseException:
            self.release()
            raise
        self.files = self._place.files
        self.stamp = Stamp(self._place.epoch, self._place.commit)

    def begin(self, writer: Writer, commit: int) -> None:
        if self._place.epoch > writer.epoch or commit > writer.commit:
            raise Halted(
                f"{self._where} is ahead of this log. Run on the newest copy of the data folder. Or: {self._cure}"
            )
        self._place.epoch, self._place.commit = writer.epoch, commit
        self._rename()
        for path in self._hidden.glob("unfinished-*"):
            path.unlink()
        self._store()
        sync_folder(self._folder)
        sync_folder(self._folder.parent)

    @property
    def commit(self) -> int:
        return self._place.commit

    def new_file(self) -> Path:
        self.files += 1
        return self._hidden / f"unfinished-{self.files}"

    def show(self, commit: int, names: Mapping[Path, str]) -> None:
        """Give closed files their names, within the output's folder, and move the place to the commit."""
        self.check()
        for path in names:
            sync_file(path)
        renames = {path.name: name for path, name in names.items()}
        self._place = _Place(self._place.log, self._place.epoch, commit, self.files, renames)
        self._store()
        self._rename()

    def check(self) -> None:
        if not self._path.exists():
            raise Unavailable(f"{self._path} is gone.")

    def release(self) -> None:
        self._lock.close()

    def _read(self, writer: Writer) -> _Place:
        where, cure = self._where, self._cure
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(f"{where} is being written by another process or adapter.") from None
        if not self._path.exists():
            name = glob.escape(self.name)
            for pattern in (f"{name}.*", f"*=*/{name}-{'[0-9]' * 10}.*"):
                if found := next(self._folder.glob(pattern), None):
                    raise Halted(f"{found} is there already, and no place accounts for it. {cure}")
            return _Place(writer.log_id, writer.epoch)
        try:
            place = msgspec.json.decode(self._path.read_bytes(), type=_Place)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Halted(f"{self._path} is damaged. {cure}") from None
        if place.log != writer.log_id:
            raise Halted(f"{where} belongs to the log {place.log}, and this is {writer.log_id}. {cure}")
        return place

    def _store(self) -> None:
        draft = self._hidden / "unfinished-place"
        draft.write_bytes(msgspec.json.encode(self._place))
        sync_file(draft)
        draft.replace(self._path)
        sync_folder(self._hidden)

    def _rename(self) -> None:
        changed = set()
        for unfinished, name in self._place.renames.items():
            source, target = self._hidden / unfinished, self._folder / name
            if source.exists():
                with suppress(FileExistsError):
                    target.parent.mkdir()
                    changed.add(self._folder)
                source.replace(target)
                changed.add(target.parent)
        for folder in changed:
            sync_folder(folder)
