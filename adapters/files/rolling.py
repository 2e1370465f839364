"""An output's files. A stream's are added to, in a folder for each date. A window's one file is replaced."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from postline.adapters.adjustments import shown
from postline.adapters.contract import WindowChange
from postline.adapters.files.claims import Claim
from postline.adapters.files.names import CODECS
from postline.adapters.files.settings import Output
from postline.adapters.formats.writers import WRITERS
from postline.adapters.ordering import in_key_order
from postline.views.plan.program import Element
from postline.views.plan.types import Column

_OPEN_FILES_MAX = 128
_HELD_TABLES_MAX, _HELD_BYTES_MAX = 256, 1 << 20
_DAY_SECONDS = 86_400
_NO_DATE = "__HIVE_DEFAULT_PARTITION__"  # What readers of partitioned folders take for NULL.
_UNMERGED_CHANGES_MAX, _UNMERGED_ROWS_MIN = 4096, 1 << 16


class _File:
    def __init__(self, columns: Sequence[Column], settings: Output, path: Path) -> None:
        self.columns, self.path, self.size = columns, path, 0
        self._stream = pa.output_stream(str(path), settings.compression, buffer_size=1 << 16)
        self._writer = WRITERS[settings.format](columns, self._stream)

    def write(self, rows: pa.Table) -> None:
        self._writer.write(rows)

    def finish(self) -> None:
        with self._stream:
            self._writer.finish()


class Rolling:
    """Files are written out of sight, and shown by `roll`. Its methods block, and raise OSError."""

    def __init__(self, element: Element, settings: Output, claim: Claim) -> None:
        self.claim, self._element, self._settings = claim, element, settings
        codecs = (suffix for suffix, codec in CODECS.items() if codec == settings.compression)
        self._suffix = f".{settings.format}{next(codecs, '')}"
        self.commit = claim.commit  # Of the last publication.
        self.is_at_commit = True  # It has been given nothing since.
        self._unshown_bytes = 0
        self._rolled_at: float | None = None

    @property
    def is_due(self) -> bool:
        """The first roll after a quiet spell is at once."""
        is_time = self._rolled_at is None or time.monotonic() - self._rolled_at >= self._settings.roll_seconds
        return self.can_roll and (is_time or self._unshown_bytes >= self._settings.roll_bytes)

    @property
    def can_roll(self) -> bool:
        return self.is_at_commit and (self.commit != self.claim.commit or self._unshown_bytes > 0)

    def roll(self) -> None:
        names = self._finish()
        self.claim.show(self.commit, names)
        self._unshown_bytes = 0
        if names:
            self._rolled_at = time.monotonic()

    def abandon(self) -> None:
        self.claim.release()

    def _finish(self) -> dict[Path, str]:
        raise NotImplementedError


class StreamFiles(Rolling):
    def __init__(self, element: Element, settings: Output, claim: Claim) -> None:
        super().__init__(element, settings, claim)
        self._column = settings.date_column(element)
        # Readers add a column for the folders' name, which must not hide one of the files' own.
        self._key = "file_date" if any(each.name.lower() == "date" for each in element.visible_columns) else "date"
        self._open: dict[str, _File] = {}
        self._names: dict[Path, str] = {}
        self._held: list[tuple[int, pa.Table]] = []  # With the day on which each came, counted from 1970.
        self._held_bytes, self._held_bytes_max = 0, min(_HELD_BYTES_MAX, settings.roll_bytes // 8)

    def hold(self, records: pa.Table) -> bool:
        """It does not block. Says whether it is time to `write`: nothing shows before a roll, so a few rows wait."""
        self.is_at_commit = False
        if records.num_rows:
            self._held.append((int(time.time() // _DAY_SECONDS), records))
            self._held_bytes += records.get_total_buffer_size()
        return len(self._held) >= _HELD_TABLES_MAX or self._held_bytes >= self._held_bytes_max

    @property
    def can_roll(self) -> bool:
        return super().can_roll or (self.is_at_commit and bool(self._held))

    def write(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        for today, group in groupby(held, itemgetter(0)):
            joined = pa.concat_tables((records for _, records in group), promote_options="default")  # Some are marked.
            self._write(joined.combine_chunks(), today)

    def _write(self, records: pa.Table, today: int) -> None:
        columns = shown(self._element.visible_columns, records)
        for day, rows in self._by_date(records, today):
            if day in self._open and self._open[day].columns != columns:
                self._open.pop(day).finish()
            if day not in self._open:
                if len(self._open) >= _OPEN_FILES_MAX:
                    self._open.pop(next(iter(self._open))).finish()
                self._open[day] = _File(columns, self._settings, path := self.claim.new_file())
                self._names[path] = f"{self._key}={day}/{self.claim.name}-{self.claim.files:010}{self._suffix}"
            file, size = self._open[day], rows.nbytes
            file.write(rows)
            file.size, self._unshown_bytes = file.size + size, self._unshown_bytes + size
            if file.size >= self._settings.roll_bytes:
                self._open.pop(day).finish()

    def abandon(self) -> None:
        while self._open:
            with suppress(OSError):
                self._open.popitem()[1].finish()
        super().abandon()

    def _finish(self) -> dict[Path, str]:
        self.write()
        while self._open:
            self._open.popitem()[1].finish()
        names, self._names = self._names, {}
        return names

    def _by_date(self, records: pa.Table, today: int) -> Iterator[tuple[str, pa.Table]]:
        if self._column is None:
            yield datetime.fromtimestamp(today * _DAY_SECONDS, UTC).date().isoformat(), records
            return
        import pyarrow.compute as pc

        days = records[self._column].combine_chunks()
        if pa.types.is_timestamp(days.type):
            days = days.view(pa.timestamp(days.type.unit)).cast(pa.date32())
        if len(pc.unique(days)) > 1:
            order = pc.sort_indices(days)  # It is stable, so each date keeps the order of posting.
            days, records = days.take(order), records.take(order)
        counts, start = pc.value_counts(days), 0
        names = counts.field("values").cast(pa.string()).fill_null(_NO_DATE)
        for day, count in zip(names.to_pylist(), counts.field("counts").to_pylist(), strict=True):
            yield day, records.slice(start, count)
            start += count


class WindowFile(Rolling):
    """It holds a copy of the window, since a sink is told only what changed."""

    def __init__(self, element: Element, settings: Output, claim: Claim) -> None:
        super().__init__(element, settings, claim)
        self.is_at_commit = False  # Until its refill.
        self._rows = pa.schema(column.arrow for column in element.columns).empty_table()
        self._changes: list[WindowChange] = []
        self._changed_rows = 0

    def change(self, change: WindowChange) -> None:
        self.is_at_commit, self._unshown_bytes = False, 1
        if change.refill or not self._element.key:
            self._rows, self._changes, self._changed_rows = change.rows, [], 0
            return
        self._changes.append(change)
        self._changed_rows += change.deleted.num_rows + change.rows.num_rows
        if len(self._changes) > _UNMERGED_CHANGES_MAX or self._changed_rows > _UNMERGED_ROWS_MIN + len(self._rows):
            self._merge()

    def _merge(self) -> None:
        """Keep the last word on each key, unless that is a deletion."""
        import pyarrow.compute as pc

        tables = [(self._rows, True)]
        tables += [each for change in self._changes for each in ((change.deleted, False), (change.rows, True))]
        names = [column.name for column in self._element.key_columns]
        numbered = [str(place) for place in range(len(names))]
        keys = pa.concat_tables(pa.table(table.select(names).columns, numbered) for table, _ in tables)
        is_row = pa.concat_arrays([pa.repeat(is_row, len(table)) for table, is_row in tables])
        turns = keys.append_column("turn", pa.arange(0, len(keys)))
        last = turns.group_by(numbered, use_threads=False).aggregate([("turn", "max")])["turn_max"]
        places = pc.subtract(pc.cumulative_sum(is_row.cast(pa.int64())), 1).take(last.filter(is_row.take(last)))
        self._rows = pa.concat_tables(table for table, is_row in tables if is_row).take(places)
        self._changes, self._changed_rows = [], 0

    def _finish(self) -> dict[Path, str]:
        if not self._unshown_bytes:
            return {}
        if self._changes:
            self._merge()
        file = _File(self._element.visible_columns, self._settings, self.claim.new_file())
        file.write(in_key_order(self._element, self._rows))
        file.finish()
        return {file.path: self.claim.name + self._suffix}
