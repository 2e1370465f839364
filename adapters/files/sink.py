"""Publishes to files exactly once.

A publication is not synced, and shows only at the output's next roll. The place that is stored is that of the last
roll, so after a crash the rest comes again from the log.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import pyarrow as pa

from postline.adapters.contract import Place, Unavailable, WindowChange, Writer
from postline.adapters.files.claims import Claim
from postline.adapters.files.rolling import Rolling, StreamFiles, WindowFile
from postline.adapters.files.settings import Output
from postline.views.plan.program import Element


class FileSink:
    def __init__(self, outputs: Sequence[tuple[Element, Output]]) -> None:
        self._outputs = outputs
        self._streams: dict[str, StreamFiles] = {}
        self._windows: dict[str, WindowFile] = {}
        self._busy = threading.Lock()  # A cancelled call runs on in its thread.
        self._is_sound = False  # No call has failed midway.
        self.stored_commit = 0

    @property
    def outputs(self) -> Sequence[str]:
        return [element.name for element, _ in self._outputs]

    @property
    def _all(self) -> Mapping[str, Rolling]:
        return {**self._streams, **self._windows}

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        """Windows are given no place, so that their copies here are filled."""
        await self.close()
        await self._run(partial(self._claim, writer))
        return {name: Place(files.commit) for name, files in self._streams.items()}

    async def send(self, stream: str, records: pa.Table) -> None:
        if (files := self._streams[stream]).hold(records):
            await self._run(files.write)

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        if changes:
            await self._run(partial(self._change, changes))
        outputs = self._all
        for name, commit in places.items():
            outputs[name].commit, outputs[name].is_at_commit = commit, True
        if any(files.is_due for files in outputs.values()):
            await self._run(self._roll)

    async def probe(self) -> None:
        await self._run(self._roll)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def _run(self, work: Callable[[], object]) -> None:
        def alone() -> None:
            with self._busy:
                self._is_sound = False
                work()
                self._is_sound = True

        try:
            await asyncio.to_thread(alone)
        except OSError as error:
            raise Unavailable(f"Files cannot be written: {error}") from None

    def _claim(self, writer: Writer) -> None:
        with ExitStack() as on_failure:
            claims = {}
            for element, settings in self._outputs:
                claims[element.name] = claim = Claim(settings.folder, element.name, writer)
                on_failure.callback(claim.release)
            rewound = writer.rewind({name: claim.stamp for name, claim in claims.items()})
            for element, settings in self._outputs:
                claim = claims[element.name]
                claim.begin(writer, rewound.get(element.name, claim.commit) or 0)
                if element.is_window:
                    self._windows[element.name] = WindowFile(element, settings, claim)
                else:
                    self._streams[element.name] = StreamFiles(element, settings, claim)
            on_failure.pop_all()
        self._note_stored()

    def _note_stored(self) -> None:
        """Windows are always refilled, so only streams need the log."""
        self.stored_commit = min((files.claim.commit for files in self._streams.values()), default=sys.maxsize)

    def _change(self, changes: Sequence[WindowChange]) -> None:
        for change in changes:
            self._windows[change.window].change(change)

    def _roll(self) -> None:
        for files in self._all.values():
            if files.is_due:
                files.roll()
            else:
                files.claim.check()
        self._note_stored()

    def _close(self) -> None:
        """What was published is shown now, rather than after the next start."""
        with self._busy:
            outputs, self._streams, self._windows = self._all, {}, {}
            for files in outputs.values():
                with suppress(OSError, Unavailable):
                    if self._is_sound and files.can_roll:
                        files.roll()
                files.abandon()
