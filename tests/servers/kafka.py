"""One Apache Kafka broker, run from its own jars. It needs Java 17 and Maven. A restart keeps its topics.

Beside its plain listener it has one that wants a client's certificate, and one that wants SASL over TLS.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from tests.servers.certificates import Certificates
from tests.servers.server import Server, free_ports

CLUSTER_ID = "cG9zdGxpbmUta2Fma2EtMQ"
SHORT_LIVED = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]  # Java then spends less on getting faster.
USER, PASSWORD, REALM = "teller", "open-sesame", "POSTLINE.TEST"
SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},\\
    SSL://127.0.0.1:{tls},SASL_SSL://127.0.0.1:{sasl}
advertised.listeners=PLAINTEXT://127.0.0.1:{port},SSL://127.0.0.1:{tls},SASL_SSL://localhost:{sasl}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs={folder}/topics
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
ssl.keystore.type=PEM
ssl.keystore.location={folder}/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI
sasl.kerberos.service.name=kafka
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
"""
_MODULES = "org.apache.kafka.common.security"
LOGINS = {
    "plain": f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
    "scram-sha-256": f"{_MODULES}.scram.ScramLoginModule required",
    "scram-sha-512": f"{_MODULES}.scram.ScramLoginModule required",
    # It takes tokens that are unsigned and have not expired.
    "oauthbearer": f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required",
    # The keytab is read only when a client comes, so only a test of Kerberos has to make it.
    "gssapi": "com.sun.security.auth.module.Krb5LoginModule required isInitiator=false useKeyTab=true storeKey=true"
    f' keyTab="{{folder}}/kafka.keytab" principal="kafka/localhost@{REALM}"',
}
SETTINGS += "".join(f"listener.name.sasl_ssl.{name}.sasl.jaas.config={login};\n" for name, login in LOGINS.items())


def jars(pom):
    """The class path of a pom's dependencies, fetched once."""
    folder = Path.home() / ".cache/postline/jars" / hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    if not (folder / "ready").exists():
        copy = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "-q", "-B", "-f", pom, *copy], check=True, stdout=sys.stderr)
        (folder / "ready").touch()
    return f"{folder}/*"


def _keystore(certificates):
    """Kafka reads a key only as PKCS #8."""
    key = serialization.load_pem_private_key(certificates.key.read_bytes(), None)
    spelling = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*spelling) + certificates.certificate.read_bytes()


class KafkaServer(Server):
    ready_message = "Kafka Server started"

    def __init__(self, folder, *java_options):
        super().__init__(folder)
        self.port, controller, tls, sasl = free_ports(4)
        self.address, self.tls_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{tls}"
        self.sasl_address, self.keytab = f"localhost:{sasl}", self.folder / "kafka.keytab"
        self.certificates = Certificates(self.folder)
        (self.folder / "keystore.pem").write_bytes(_keystore(self.certificates))
        (self.folder / "krb5.conf").write_text(f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\n")
        self.settings = self.folder / "server.properties"
        ports = {"port": self.port, "controller": controller, "tls": tls, "sasl": sasl}
        self.settings.write_text(SETTINGS.format(**ports, folder=self.folder))
        kerberos = f"-Djava.security.krb5.conf={self.folder}/krb5.conf"
        self.java = ["java", "-Xmx1g", *java_options, kerberos, "-cp", jars(Path(__file__).with_name("pom.xml"))]
        storage = ["kafka.tools.StorageTool", "format", "--ignore-formatted", "-t", CLUSTER_ID, "-c", self.settings]
        storage += [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        subprocess.run([*self.java, *storage], check=True, capture_output=True)

    def command(self):
        return [*self.java, "kafka.Kafka", self.settings]
