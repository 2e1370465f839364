"""What a sink has delivered, kept beside the log because its other end cannot say.

It is written after each delivery and not synced, since losing the latest writes only means sending those again. SQLite
keeps what remains whole.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from postline.adapters.contract import Unavailable
from postline.adapters.files.names import file_name

_LAYOUT = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS marks (output TEXT PRIMARY KEY, commit_number, is_partial, counted, delivered, epoch)
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS told (output TEXT, key BLOB, digest BLOB, PRIMARY KEY (output, key)) WITHOUT ROWID;
"""


@dataclass
class Mark:
    commit: int = 0
    is_partial: bool = False  # As in Place.
    counted: int = 0  # A stream's records up to `commit`.
    delivered: int = 0  # All the records that the other end has taken, which may be more.
    epoch: int = 0


class Places:
    def __init__(self, folder: Path, adapter: str) -> None:
        self.path = folder / f"{file_name(adapter)}.sqlite"
        with self._reporting():
            self.path.touch(0o600)
            self._database = sqlite3.connect(self.path)
            try:
                self._database.executescript(_LAYOUT)
                self.marks = {output: Mark(*rest) for output, *rest in self._database.execute("SELECT * FROM marks")}
            except sqlite3.Error:
                self.close()
                raise

    def save(self, *outputs: str) -> None:
        """Write these marks, together with what `tell` has noted."""
        marks = ((output, self.marks[output]) for output in outputs)
        rows = [
            (output, mark.commit, mark.is_partial, mark.counted, mark.delivered, mark.epoch) for output, mark in marks
        ]
        with self._reporting(), self._database:
            self._database.executemany("REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)", rows)

    def is_news(self, output: str, key: bytes, row: bytes | None) -> bool:
        """Whether the other end was last told something else of this key. None is for no row."""
        with self._reporting():
            told = self._database.execute("SELECT digest FROM told WHERE output = ? AND key = ?", (output, key))
            return bool(told.fetchall() != ([] if row is None else [(_digest(row),)]))

    def tell(self, output: str, keys: Sequence[bytes], rows: Sequence[bytes] | None) -> None:
        with self._reporting():
            if rows is None:
                self._database.executemany("DELETE FROM told WHERE output = ? AND key = ?", [(output, k) for k in keys])
            else:
                told = [(output, key, _digest(row)) for key, row in zip(keys, rows, strict=True)]
                self._database.executemany("REPLACE INTO told VALUES (?, ?, ?)", told)

    def doubt(self, output: str) -> None:
        """Make news of every row, and of the deletion of each that was told."""
        with self._reporting():
            self._database.execute("UPDATE told SET digest = x'' WHERE output = ?", (output,))

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"Its place cannot be kept in {self.path}: {error}.") from None


def _digest(row: bytes) -> bytes:
    return hashlib.blake2b(row, digest_size=16).digest()
