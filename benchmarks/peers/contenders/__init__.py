"""How each contender is built and started. A peer's settings lie in its own folder, each with its reason."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.broker import PARTITIONS
from benchmarks.peers.datasets import digest, made_once
from benchmarks.peers.workloads import JOURNAL, Workload
from tests.servers.kafka import jars

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Start:
    """What a contender is told."""

    workload: Workload
    brokers: str
    prefix: str  # Of the input topics' names.
    state: Path
    commit_ms: int
    redis_url: str | None = None


class Postline:
    """On its defaults, so it takes no commit interval."""

    title, workloads = "Postline", ("bank", "positions", "q17")

    def __init__(self, _cache):
        pass

    def commands(self, start):
        program, outputs = start.state / "program", start.workload.outputs
        in_redis = [view for view in outputs if start.redis_url and view != JOURNAL]
        lines = ["[adapters.bus]", 'type = "kafka"', f'brokers = "{start.brokers}"']
        lines += [f'inputs.{name}.topic = "{start.prefix}{name}"' for name in start.workload.record_keys]
        lines += [f'outputs.{view}.topic = "{view}"' for view in outputs if view not in in_redis]
        if in_redis:
            lines += ["[adapters.live]", 'type = "redis"', f'url = "{start.redis_url}"']
            lines += [f"outputs.{view} = {{}}" for view in in_redis]
        program.mkdir()
        (program / "views.sql").write_text(start.workload.program)
        (program / "postline.toml").write_text("\n".join(lines))
        postline = Path(sys.executable).with_name("postline")
        return [[postline, "run", program, "--data", start.state / "data", "--listen", "127.0.0.1:0"]]


class _Java:
    folder: Path

    def __init__(self, cache):
        libraries, sources = jars(self.folder / "pom.xml"), sorted(self.folder.glob("*.java"))
        javac = ["javac", "--release", "17", "-proc:none", "-nowarn", "-cp", libraries, *sources, "-d"]
        classes = cache / "classes" / digest(libraries, *(source.read_text() for source in sources))
        made_once(classes, lambda out: subprocess.run([*javac, out], check=True))
        self.java = ["java", f"@{self.folder / 'java.options'}", "-cp", f"{classes}:{libraries}"]


class KafkaStreams(_Java):
    title, workloads, folder = "Kafka Streams", ("bank",), HERE / "kafka_streams"

    def commands(self, start):
        return [[*self.java, "Bank", start.brokers, start.prefix, start.state, str(start.commit_ms)]]


class Flink(_Java):
    title, workloads, folder = "Flink SQL", ("bank", "positions", "q17"), HERE / "flink"

    def commands(self, start):
        job = ["Job", self.folder, start.workload.name, start.brokers, start.prefix, start.state, str(start.commit_ms)]
        return [[*self.java, f"-Djava.io.tmpdir={start.state}", *job]]


class Quix:
    title, workloads, folder = "Quix Streams", ("bank",), HERE / "quix"

    def __init__(self, cache):
        requirements = self.folder / "requirements.txt"

        def install(out):
            subprocess.run([sys.executable, "-m", "venv", out], check=True)
            pip = [out / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, "--requirement", requirements], check=True)

        self.python = made_once(cache / "environments" / digest(requirements.read_text()), install) / "bin/python"

    def commands(self, start):
        """Quix Streams runs on one thread, and scales by a process for each partition."""
        bank = [self.python, self.folder / "bank.py", start.brokers, start.prefix]
        return [[*bank, start.state / str(n), str(start.commit_ms)] for n in range(PARTITIONS)]


POSTLINE = "postline"
CONTENDERS = {POSTLINE: Postline, "kafka-streams": KafkaStreams, "flink": Flink, "quix": Quix}
PEERS = tuple(name for name in CONTENDERS if name != POSTLINE)
