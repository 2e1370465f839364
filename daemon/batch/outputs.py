"""A batch's outputs, on their way to its folder. Streams that are to be sorted or published are also kept on disk."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from postline.adapters.files.output_folder import OutputFolder
from postline.adapters.ordering import Order, in_key_order, in_order
from postline.views.plan.program import Element


class Outputs:
    def __init__(
        self, folder: OutputFolder, written: Sequence[Element], orders: Mapping[str, Order], published: Collection[str]
    ) -> None:
        self.rows = Counter[str]()
        self._writers = {element.name: folder.create(element.name, element.visible_columns) for element in written}
        self._folder, self._orders, self._kept = folder, orders, {*orders, *published}
        self._spools: dict[str, pa.RecordBatchStreamWriter] = {}

    def add(self, stream: str, records: pa.Table) -> None:
        self.rows[stream] += records.num_rows
        if stream not in self._orders:
            self._writers[stream].write(records)
        if stream in self._kept:
            if stream not in self._spools:
                file = self._folder.scratch(stream)
                self._spools[stream] = pa.ipc.new_stream(str(file), records.schema)
            self._spools[stream].write_table(records)

    def finish_stream(self, stream: Element) -> pa.Table:
        """Gives its records in the order of posting, if they were kept."""
        if stream.name not in self._spools:
            return pa.schema(column.arrow for column in stream.columns).empty_table()
        self._spools.pop(stream.name).close()
        records = pa.ipc.open_stream(pa.memory_map(str(self._folder.scratch(stream.name)))).read_all()
        if stream.name in self._orders:
            self._writers[stream.name].write(in_order(records, self._orders[stream.name]))
        return records

    def finish_window(self, window: Element, rows: pa.Table) -> pa.Table:
        """Gives its rows in the order of their keys."""
        rows, self.rows[window.name] = in_key_order(window, rows), rows.num_rows
        if window.name in self._writers:
            self._writers[window.name].write(in_order(rows, self._orders.get(window.name, ())))
        return rows
