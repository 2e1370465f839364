"""From an output's rows to Kafka's records: keys, values and headers, framed in batches."""

from base64 import b64decode
from collections.abc import Mapping

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.adjustments import ADJUSTMENT, runs
from postline.adapters.contract import FormerKeys
from postline.adapters.formats import encode
from postline.adapters.kafka.batches import Framed
from postline.adapters.kafka.claims import Claim
from postline.adapters.kafka.framing import frame, framer
from postline.adapters.kafka.settings import Output
from postline.adapters.rejects import REJECTS
from postline.views.plan.types import BIGINT, TEXT, Column

_BATCH_BYTES_MAX = 1_000_000  # Whatever the topic allows, since readers fetch a mebibyte at a time by default.
_STEP_ROWS = 8192  # A step stays in the cache from encoding to compression.
_LENGTH = Column("length", BIGINT)
_LETTER_HEADERS = {column: f"postline.{column.name}" for column in (*REJECTS.columns[:-2], _LENGTH)}
_LETTER_BYTES = 512  # Is room for a batch of one dead letter, but for its value and the headers that are text.
_REASON_CHARACTERS_MAX = 2000


class Packer:
    """Making one compiles what it needs."""

    def __init__(self, output: Output) -> None:
        self._output, self._is_letters = output, output.element is REJECTS
        self._headers = _LETTER_HEADERS if self._is_letters else output.headers
        self._encoder = formats.encoder(output.element, output.writing, f"{output.topic}-value")
        framer(()).compile()  # For markers and tombstones.
        framer(tuple(name.encode() for name in self._headers.values())).compile()
        if not self._is_letters:
            encode.prepare(output.element.visible_columns, output.key)

    def pack(self, claim: Claim, rows: pa.Table, tombstones: bool) -> list[Framed]:
        batches = []
        for run, are_adjustments in runs(rows):
            headers = {**self._headers, ADJUSTMENT: ADJUSTMENT.name} if are_adjustments else self._headers
            batches += self._pack(claim, run, headers, tombstones)
        return batches

    def _pack(self, claim: Claim, rows: pa.Table, named: Mapping[Column, str], tombstones: bool) -> list[Framed]:
        output, batches = self._output, []
        batch_bytes_max = min(claim.batch_bytes_max, _BATCH_BYTES_MAX)
        step_rows = _STEP_ROWS * (claim.partitions if output.is_keyed else 1)
        prefix = b"" if output.key else output.element.name.encode()  # The one row of a window with no key.
        for start in range(0, rows.num_rows, step_rows):
            step = rows.slice(start, step_rows)
            keys = encode.keys(output.key, step, prefix) if output.is_keyed else None
            if tombstones:
                chunks = [pa.nulls(step.num_rows, pa.binary())]
            elif self._is_letters:
                step, chunks = _letters(step, claim.batch_bytes_max)
            else:
                chunks = self._encoder.encode(step).chunks
            headers = [(name, _texts(column, step)) for column, name in named.items() if not tombstones]
            done = 0
            for values in chunks:
                own_keys = None if keys is None else keys.slice(done, len(values)).combine_chunks()
                own_headers = [(name, texts.slice(done, len(values)).combine_chunks()) for name, texts in headers]
                batches += frame(own_keys, values, claim.partitions, batch_bytes_max, own_headers)
                done += len(values)
        return batches


def stray_tombstones(claim: Claim, rows: pa.Table) -> tuple[int, list[Framed]]:
    """For each of the claim's strays that is not among a window's rows: how many, and their batches."""
    present = encode.keys(claim.output.key, rows).to_pylist() if claim.output.key else []
    return _tombstones(claim, pa.array(claim.strays.difference(present), pa.binary()))


def former_tombstones(claim: Claim, former: FormerKeys) -> tuple[int, list[Framed]]:
    if not former.columns:
        return _tombstones(claim, pa.array([claim.output.element.name.encode()], pa.binary()))
    return _tombstones(claim, encode.keys(former.columns, former.keys).combine_chunks())


def _tombstones(claim: Claim, keys: pa.Array) -> tuple[int, list[Framed]]:
    bytes_max = min(claim.batch_bytes_max, _BATCH_BYTES_MAX)
    return len(keys), frame(keys, pa.nulls(len(keys), pa.binary()), claim.partitions, bytes_max) if len(keys) else []


def _texts(column: Column, rows: pa.Table) -> pa.ChunkedArray:
    """Spelled as in a key, but with nothing percent-encoded. Of values other than text, only times hold a colon."""
    import pyarrow.compute as pc

    if column.type == TEXT:
        return rows[column.name].cast(pa.binary())
    texts = pc.replace_substring(encode.keys([column], rows), "%3A", ":")
    return pc.if_else(pc.is_valid(rows[column.name]), texts, None) if rows[column.name].null_count else texts


def _letters(rejects: pa.Table, bytes_max: int) -> tuple[pa.Table, list[pa.Array]]:
    """The columns of their headers, and their values. These are cut to fit, so that no bad record can halt the sink."""
    import pyarrow.compute as pc

    reasons = pc.utf8_slice_codeunits(rejects["reason"], 0, min(_REASON_CHARACTERS_MAX, bytes_max // 16))
    told = pc.binary_length(pc.binary_join_element_wise(reasons, rejects["input"], rejects["position"], ""))
    originals = [b64decode(each) for each in rejects["original_base64"].to_pylist()]
    rooms = (max(bytes_max - _LETTER_BYTES - size, 0) for size in told.fill_null(0).to_pylist())
    values = pa.array([original[:room] for original, room in zip(originals, rooms, strict=True)], pa.binary())
    lengths = pa.array(map(len, originals), pa.int64())
    return rejects.drop_columns("reason").append_column("reason", reasons).append_column(_LENGTH.name, lengths), [
        values
    ]
