"""One input's share of a source's progress, and the arrivals that move it."""

import logging
from collections.abc import Mapping

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Part
from postline.adapters.files.settling import fingerprint
from postline.adapters.formats import decoder, split_lines
from postline.adapters.formats.blocks import FileError
from postline.views.events import Code
from postline.views.plan.program import Element

_logger = logging.getLogger(__name__)


class Bookmarks:
    def __init__(self, element: Element, progress: Mapping[str, int]) -> None:
        self._element, self._prefix = element, f"{element.name.lower()}/"
        self.marks = {
            key.removeprefix(self._prefix): at for key, at in progress.items() if key.startswith(self._prefix)
        }

    def arrival(self, part: Part | None, marks: Mapping[str, int], *, backlog: bool = False) -> Arrival:
        """The records and the marks that account for them, which are committed together."""
        moved = {key: at for key, at in marks.items() if self.marks.get(key) != at}
        self.marks |= moved
        progress = {self._prefix + key: at for key, at in moved.items()}
        return Arrival({self._element.name: part} if part else {}, progress=progress, backlog=backlog)

    def refusal(self, position: str, version: str, error: FileError) -> Arrival:
        """One reject that stands for a whole file. It is filed once, however often that version is tried again."""
        key = f"refused/{fingerprint(f'{version} {error}'.encode()):x}"
        _logger.error("A file of %s is not posted: %s", self._element.name, error)
        if key in self.marks:
            return Arrival({})
        blank = decoder(self._element).decode(split_lines(b"?")[0]).records
        refusals = pa.table([[0], [int(Code.UNREADABLE)], [f"the file is not posted: {error}"]], schema=REFUSALS)
        part = Part(
            Decoded(blank, refusals, 0), pa.array([b""], pa.binary()).take, pa.array([position], pa.string()).take
        )
        return self.arrival(part, {key: 1})
