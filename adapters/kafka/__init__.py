"""Kafka in and out, exactly once, with no Python object for a record.

In:  reader (fetches) -> batches (checks, drops what was aborted) -> unframing -> merging -> source -> envelopes
Out: sink -> records (encodes) -> framing -> producer (transactions), with its place kept by markers
"""

from collections.abc import Mapping
from pathlib import Path

from postline.adapters.contract import Adapter
from postline.adapters.kafka.settings import read_settings
from postline.adapters.kafka.sink import KafkaSink
from postline.adapters.kafka.source import KafkaSource
from postline.views.plan.program import Program


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path = Path()) -> Adapter:
    given = read_settings(settings, program, folder)
    return Adapter(
        KafkaSource(given.access, given.inputs, given.group) if given.inputs else None,
        KafkaSink(name, given.access, given.outputs) if given.outputs else None,
    )
