"""Where the CPU time goes from Kafka to Kafka: the real daemon on a real broker, with a timer around each stage."""

import json
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import wraps
from typing import ClassVar

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.bank import oracle
from tests.servers.kafka import KafkaServer

STAGES = {
    "Check, decompress, unframe and merge": [
        "adapters.kafka.reader:split",
        "adapters.kafka.merging:_decompress",
        "adapters.kafka.merging:unframe",
        "adapters.kafka.merging:_take",
    ],
    "JSON to typed columns": ["adapters.kafka.source:KafkaSource._decode"],
    "The pass": ["daemon.books:Books.post"],
    "Old ids": [
        "daemon.spills:Spills.spill",
        "daemon.spills:Spills.recall",
        "daemon.storage.id_shelf:IdShelf.write",
        "daemon.storage.id_shelf:IdShelf.merge",
    ],
    "The log": ["daemon.storage.log:SegmentLog.append"],
    "Snapshots": ["views.runtime.transfer:Copy.next", "daemon.storage.snapshots:Snapshots.write"],
    "Copy changed rows": ["views.engine:Engine.changed_rows", "views.engine:Engine.rows"],
    "Rows to JSON and Kafka records": ["adapters.kafka.records:Packer.pack"],
    "LZ4 of the output": ["adapters.kafka.framing:lz4_frame"],
    "Compiling, once": ["views.staging.module:Kernel.compile"],
}
OUTPUTS = ("journal", *oracle.WINDOWS)


def report(data, events):
    kafka = KafkaServer(data / "kafka")
    kafka.start()
    try:
        _load(kafka.address, data)
        spent = _drain(kafka.address, data)
    finally:
        kafka.stop()
    print("\nKafka to Kafka, CPU time an event:")
    for stage, taken in [*spent.items(), ("In all", sum(spent.values()))]:
        print(f"  {stage:<40}{1e9 * taken / events:6.0f} ns{taken / sum(spent.values()):6.0%}")


def _load(address, data):
    admin = AdminClient({"bootstrap.servers": address})
    for created in admin.create_topics([NewTopic(name, 2) for name in (*oracle.INPUTS, *OUTPUTS)]).values():
        created.result()
    settings = {"compression.type": "lz4", "linger.ms": 5, "enable.idempotence": True, "log_level": 3}
    producer = Producer({"bootstrap.servers": address, **settings})
    for name in oracle.INPUTS:
        with (data / f"{name}.jsonl").open("rb") as file:
            for count, line in enumerate(file, 1):
                producer.produce(name, line.rstrip(), partition=count % 2)
                if count % 50_000 == 0:
                    producer.flush()
    producer.flush()


def _drain(address, data):
    program = data / "program"
    program.mkdir()
    (program / "views.sql").write_text(oracle.PROGRAM.read_text())
    uses = [*(("inputs", name) for name in oracle.INPUTS), *(("outputs", name) for name in OUTPUTS)]
    topics = "".join(f'{way}.{name} = {{ topic = "{name}" }}\n' for way, name in uses)
    (program / "postline.toml").write_text(f'[adapters.bus]\ntype = "kafka"\nbrokers = "{address}"\n{topics}')
    records = sum((data / f"{name}.jsonl").read_bytes().count(b"\n") for name in oracle.INPUTS)
    command = [sys.executable, "-m", "benchmarks.stages", str(program), str(records)]
    return json.loads(subprocess.run(command, check=True, capture_output=True, timeout=600).stdout.splitlines()[-1])


class _Timers(threading.local):
    """A stage's time leaves out that of the stages that it calls."""

    inner = 0.0
    spent: ClassVar = Counter(dict.fromkeys(STAGES, 0.0))

    def around(self, stage, function):
        @wraps(function)
        def timed(*arguments, **options):
            outer, self.inner, started = self.inner, 0.0, time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                taken = time.thread_time() - started
                self.spent[stage] += taken - self.inner
                self.inner = outer + taken

        return timed


def _run_daemon(program, records):
    """Times from the first commit until every record has been published, and then stops."""
    from postline.daemon.cli import main
    from postline.daemon.delivery import Delivery

    timers, offer, note_delivered, seen = _Timers(), Delivery.offer, Delivery._note_delivered, Counter()
    for stage, places in STAGES.items():
        for place in places:
            owner, _, name = f"postline.{place}".replace(":", ".").rpartition(".")
            setattr(target := pkgutil.resolve_name(owner), name, timers.around(stage, getattr(target, name)))

    def counting(self, durable):
        if not seen:
            seen["cpu"], timers.spent["Compiling, once"] = time.process_time(), 0.0
        seen["records"] += durable.events
        if seen["records"] < records:
            seen["unfinished"] = durable.commit.number
        offer(self, durable)

    def stopping(self, commit):
        note_delivered(self, commit)
        if seen["records"] == records and commit > seen["unfinished"] and not seen["stopped"]:
            rest = time.process_time() - seen["cpu"] - timers.spent.total()
            seen["stopped"] = json.dumps(dict(timers.spent) | {"Event loop, sockets and the rest": rest})
            signal.raise_signal(signal.SIGTERM)

    Delivery.offer, Delivery._note_delivered = counting, stopping
    sys.argv[1:] = ["run", program, "--listen", "127.0.0.1:0"]
    main()
    print(seen["stopped"])


if __name__ == "__main__":
    _run_daemon(sys.argv[1], int(sys.argv[2]))
