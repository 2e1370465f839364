"""A worker's side of the conversation: it answers one question after another, each in a DuckDB of its own."""

import os
import resource
from collections.abc import Iterable
from functools import partial
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa

from postline.daemon.errors import UserError
from postline.daemon.query.database import Database
from postline.daemon.query.limits import QueryError
from postline.daemon.query.log_prefix import LogPrefix
from postline.daemon.query.messages import (
    LENGTH,
    Answered,
    Begin,
    Extent,
    Failed,
    Learned,
    Lines,
    Message,
    Question,
    Table,
    Wanted,
    Window,
    pack,
    unpack,
)
from postline.daemon.query.records import Records

_KEPT_BYTES_MAX = 256 << 20


class Conversation:
    def __init__(self, daemon: BufferedIOBase) -> None:
        self._daemon = daemon

    def run(self) -> None:
        while isinstance(question := self._receive(), Question):
            try:
                self._answer(question)
            except (UserError, OSError) as error:
                self._send(Failed(str(error), error.status if isinstance(error, QueryError) else 500))

    def _answer(self, question: Question) -> None:
        with Database(question) as database:
            needs = database.plan()
            self._send(Wanted({table.name: need for table, need in needs.items()}))
            windows = {}
            while isinstance(message := self._receive(), Window):
                windows[message.name] = list(pa.ipc.open_stream(self._daemon))
            if not isinstance(message, Begin):
                return
            log = LogPrefix(Path(os.fsdecode(message.log_folder)), message.log_id, message.commit)
            rows: dict[Table, Iterable[pa.RecordBatch]] = {
                table: windows[table.name]
                if table.name in windows
                else Records(table, log, need, message.extents[table.name], partial(self._tell, table.name))
                for table, need in needs.items()
            }
            database.fill(rows, sum(batch.nbytes for batches in windows.values() for batch in batches))
            size = 0
            for lines in database.lines():
                question.limits.check_result(size := size + len(lines))
                self._send(Lines(lines))
        self._send(Answered(database.types, _resident_bytes() > _KEPT_BYTES_MAX))

    def _tell(self, stream: str, segment: int, extent: Extent) -> None:
        self._send(Learned(stream, segment, extent))

    def _send(self, message: Message) -> None:
        self._daemon.write(pack(message))
        self._daemon.flush()

    def _receive(self) -> Message | None:
        length = self._daemon.read(LENGTH.size)
        return unpack(self._daemon.read(*LENGTH.unpack(length))) if length else None


def _resident_bytes() -> int:
    """Or 0, where that is not known. The peak that getrusage gives is inherited from the daemon."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return 0
