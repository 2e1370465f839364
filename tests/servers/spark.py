"""A standalone Spark master and its workers, each a process of its own. They listen on loopback only."""

import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.servers.server import Server, free_ports

JAVA = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dspark.master.rest.enabled=false"]
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class _SparkServer(Server):
    def java(self, main, *arguments):
        home = Path(find_spec("pyspark").origin).parent
        variables = {"SPARK_HOME": home, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
        variables |= {"SPARK_LOCAL_DIRS": self.folder, "PYSPARK_PYTHON": sys.executable}
        # A master and a worker cannot do without their pages, so those take a free port of loopback.
        where = ["--host", "127.0.0.1", "--webui-port", "0"]
        command = [*JAVA, "-cp", f"{home}/jars/*", f"org.apache.spark.deploy.{main}", *where, *arguments]
        return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]

    def kill(self):
        """With its executors and their Python, as when a machine is lost."""
        if self.process:
            with suppress(psutil.NoSuchProcess):
                for each in [
                    psutil.Process(self.process.pid),
                    *psutil.Process(self.process.pid).children(recursive=True),
                ]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
        super().kill()


class SparkMaster(_SparkServer):
    ready_message = "New state: ALIVE"

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.url = f"spark://127.0.0.1:{self.port}"

    def command(self):
        return self.java("master.Master", "--port", str(self.port))

    @property
    def environment(self):
        """For a driver."""
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": QUICK_START,
            "spark.executor.extraJavaOptions": QUICK_START,
            "spark.executor.memory": "512m",
            "spark.local.dir": self.folder,
        }
        options = " ".join(f"--conf '{name}={value}'" for name, value in settings.items())
        return {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_SUBMIT_ARGS": f"{options} pyspark-shell"}


class SparkWorker(_SparkServer):
    ready_message = "Successfully registered with master"

    def __init__(self, folder, master):
        super().__init__(folder)
        self._master = master

    def command(self):
        return self.java(
            "worker.Worker", "--cores", "1", "--memory", "512m", "--work-dir", self.folder, self._master.url
        )
