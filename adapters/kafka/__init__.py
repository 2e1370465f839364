"""Kafka in and out, exactly once, with no Python object for a record.

In:  reader (fetches) -> batches (checks, drops what was aborted) -> unframing -> merging -> source (decodes)
Out: sink (encodes) -> framing -> producer (transactions), with its place kept by markers
"""

from collections.abc import Mapping
from pathlib import Path

from postline.adapters.contract import Adapter
from postline.adapters.kafka.settings import read_settings
from postline.adapters.kafka.sink import KafkaSink
from postline.adapters.kafka.source import KafkaSource
from postline.views.plan.program import Program


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path = Path()) -> Adapter:
    brokers, inputs, outputs = read_settings(settings, program, folder)
    return Adapter(
        KafkaSource(brokers, inputs) if inputs else None,
        KafkaSink(name, brokers, outputs) if outputs else None,
    )
