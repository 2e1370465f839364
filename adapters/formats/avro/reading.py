"""Reads Avro by its writer's schema. Fields meet columns by name, so any version of a schema can be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.avro.plan import plan_of
from postline.adapters.formats.avro.transcriber import BARE, EMPTY_ITEMS_MAX, ENTRY, TRANSCODE
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.fields import Refusal
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.payloads import uncut
from postline.adapters.formats.registry import Schema, Schemas
from postline.adapters.formats.settings import Reading, SchemaError, schema_text
from postline.adapters.formats.transcoding import refusal_of
from postline.adapters.formats.transcript import Fault
from postline.views.plan.program import Element


@dataclass(frozen=True)
class _Block(Messages):
    plans: pa.Buffer


class AvroDecoder:
    def __init__(self, element: Element, reading: Reading) -> None:
        self._json, self._plans = JsonDecoder(element, reading.columns), pa.py_buffer(b"")
        self._wanted = {name for level in self._json.wanted.walk() for name in [*level.slots, *level.inner]}
        if reading.schema:
            self._learn(BARE, Schema(schema_text(reading.schema), {}))
        self._cure = ". With a schema file, a record has no registry's header"
        if reading.registry:
            self._schemas = Schemas(reading.schema_registry, "AVRO", self._learn)
            self._cure = ". It must start with a zero byte and its schema's id"
        TRANSCODE.kernel.compile()

    def _learn(self, number: int, schema: Schema) -> None:
        self._plans = pa.py_buffer(self._entry(number, schema) + self._plans.to_pybytes())

    def _entry(self, number: int, schema: Schema) -> bytes:
        plan = plan_of([*schema.references.values(), schema.text], self._wanted)
        return ENTRY.pack(number, len(plan)) + plan

    def read(self, stream: BufferedReader) -> Iterator[Messages]:
        """The records of a container file, which has its own schema, a block at a time. May raise FileError."""
        plans = None
        for schema, records, data in _blocks(stream):
            try:
                plans = plans or pa.py_buffer(self._entry(BARE, Schema(schema, {})))
            except SchemaError as error:
                raise FileError(f"its schema cannot be used: {error}.") from None
            is_counted = 0 <= records <= data.size + EMPTY_ITEMS_MAX
            if not is_counted or (offsets := TRANSCODE.cut(data, records, plans)) is None:
                raise FileError("a block of it is damaged, or has a record that is too large. Write it again.")
            if records:
                yield _Block(data, offsets[:-1], offsets[1:], plans)

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return uncut(payloads)

    def decode(self, messages: Messages) -> Decoded:
        return self._json.decode_rewritten(*self.as_json(messages))

    def as_json(self, messages: Messages) -> tuple[Messages, dict[int, Refusal]]:
        texts, faults = TRANSCODE(messages, messages.plans if isinstance(messages, _Block) else self._plans)
        unknown = {number for _, fault, number in faults if fault == Fault.UNKNOWN_SCHEMA}
        refusals = {number: refusal for number in unknown if (refusal := self._schemas.find(number))}
        if len(refusals) < len(unknown):
            texts, faults = TRANSCODE(messages, self._plans)
        return texts, {
            row: refusals[at] if fault == Fault.UNKNOWN_SCHEMA else refusal_of(fault, at, "Avro record", self._cure)
            for row, fault, at in faults
        }


def _blocks(stream: BufferedReader) -> Iterator[tuple[str, int, pa.Buffer]]:
    """The schema, and each block's count of records and bytes."""
    try:
        import fastavro
    except ModuleNotFoundError:
        raise FileError("reading it needs an extra: pip install 'postline[avro]'.") from None
    try:
        for block in (reader := fastavro.block_reader(stream)):
            data = block.bytes_.getvalue()  # type: ignore[attr-defined]
            yield reader.metadata["avro.schema"], block.num_records, pa.py_buffer(data)
    except Exception as error:  # Each codec fails in a way of its own.
        if getattr(error, "errno", None):
            raise
        raise FileError(f"it is not one whole Avro container file: {error or type(error).__name__}.") from None
