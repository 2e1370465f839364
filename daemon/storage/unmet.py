"""The sinks that have not connected since some start, and the commit at which the log then stood.

Until a sink has connected, this folder can have shown it nothing later. If it holds more, this folder is an old copy,
however far it has grown meanwhile, and its commits of the same numbers are not those that the sink saw.
"""

import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from postline.adapters.contract import Unavailable
from postline.daemon.storage.files import FORMAT, read_json, write_json

UNMET = "unmet.json"


class _Record(msgspec.Struct):
    since: dict[str, int] = {}
    format: int = FORMAT


class UnmetSinks:
    def __init__(self, folder: Path, sinks: Iterable[str], commit: int) -> None:
        self._path, self._writing = folder / UNMET, threading.Lock()
        earlier = read_json(self._path, _Record).since if self._path.exists() else {}
        self.since = {sink: min(earlier.get(sink, commit), commit) for sink in sinks}
        if self.since or earlier:
            write_json(self._path, _Record(self.since))

    def note_met(self, sink: str) -> None:
        """Call it before anything is published there. It blocks."""
        with self._writing:
            rest = {name: commit for name, commit in self.since.items() if name != sink}
            try:
                write_json(self._path, _Record(rest))
            except OSError as error:
                raise Unavailable(f"Its connection cannot be noted in {self._path}: {error}.") from None
            self.since = rest
