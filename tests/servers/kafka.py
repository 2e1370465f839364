"""One Apache Kafka broker, run from its own jars. It needs Java 17 and Maven. A restart keeps its topics."""

import hashlib
import subprocess
import sys
from pathlib import Path

from tests.servers.server import Server, free_ports

CLUSTER_ID = "cG9zdGxpbmUta2Fma2EtMQ"
SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs={folder}/topics
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
"""


def jars(pom):
    """The class path of a pom's dependencies, fetched once."""
    folder = Path.home() / ".cache/postline/jars" / hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    if not (folder / "ready").exists():
        copy = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "-q", "-B", "-f", pom, *copy], check=True, stdout=sys.stderr)
        (folder / "ready").touch()
    return f"{folder}/*"


class KafkaServer(Server):
    ready_message = "Kafka Server started"

    def __init__(self, folder):
        super().__init__(folder)
        self.port, controller = free_ports(2)
        self.address = f"127.0.0.1:{self.port}"
        self.settings = self.folder / "server.properties"
        self.settings.write_text(SETTINGS.format(port=self.port, controller=controller, folder=self.folder))
        self.java = ["java", "-Xmx1g", "-cp", jars(Path(__file__).with_name("pom.xml"))]
        storage = ["kafka.tools.StorageTool", "format", "--ignore-formatted", "-t", CLUSTER_ID, "-c", self.settings]
        subprocess.run([*self.java, *storage], check=True, capture_output=True)

    def command(self):
        return [*self.java, "kafka.Kafka", self.settings]
