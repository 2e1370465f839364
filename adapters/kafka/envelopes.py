"""From an input's Kafka records to rows. The value gives a row, and the key, headers and timestamp may add columns.

In a window, a tombstone gives a row that deletes its key. A stream with none of this costs only its values' decoding.
"""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import REFUSALS, Decoded, Messages
from postline.adapters.kafka.merging import Share
from postline.adapters.kafka.settings import Input
from postline.adapters.kafka.unframing import tombstones

if TYPE_CHECKING:
    from postline.adapters.kafka.envelope_columns import EnvelopeColumns

_NO_DELETES = (
    "The record has no value, as in a tombstone. A stream's records cannot be deleted: send one that reverses it."
)


class Opener:
    def __init__(self, given: Input) -> None:
        self._given = given
        self._decoder = formats.decoder(given.element, given.table)
        # Debezium sends a delete of its own before each tombstone, and its decoder passes over the tombstone.
        self._deletes = given.element.is_window and given.table.format != "debezium"
        self._adds_columns = bool(given.table.key or given.headers or given.timestamp)

    @cached_property
    def _columns(self) -> "EnvelopeColumns":
        from postline.adapters.kafka.envelope_columns import EnvelopeColumns

        return EnvelopeColumns(self._given)

    def decode(self, share: Share) -> Decoded:
        if self._deletes and (gone := tombstones(share.messages)).true_count:
            return self._columns.add(self._columns.with_deletes(self._decoder, share.messages, gone), share, gone)
        decoded = self._decoder.decode(share.messages)
        if decoded.refusals.num_rows and not self._given.element.is_window:
            decoded = _explain_tombstones(decoded, share.messages)
        return self._columns.add(decoded, share, None) if self._adds_columns else decoded


def _explain_tombstones(decoded: Decoded, messages: Messages) -> Decoded:
    """A decoder refuses an empty message, but cannot know what its sender meant."""
    refusals, rows = decoded.refusals, decoded.refusals["row"].combine_chunks()
    refused = rows if decoded.messages is None else decoded.messages.take(rows)
    gone = tombstones(Messages(messages.data, messages.starts.take(refused), messages.ends.take(refused)))
    if not gone.true_count:
        return decoded
    said = zip(gone.to_pylist(), refusals["reason"].to_pylist(), strict=True)
    reasons = [_NO_DELETES if is_gone else reason for is_gone, reason in said]
    return replace(decoded, refusals=pa.table([rows, refusals["code"], reasons], schema=REFUSALS))
