"""One Prometheus, with a configuration that the test gives it."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.servers.server import Server, free_ports


class PrometheusServer(Server):
    ready_message = "Server is ready to receive web requests"

    def __init__(self, folder, configuration):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        (self.folder / "prometheus.yml").write_text(json.dumps(configuration))

    def command(self):
        options = {
            "config.file": self.folder / "prometheus.yml",
            "storage.tsdb.path": self.folder / "data",
            "web.listen-address": f"127.0.0.1:{self.port}",
        }
        return ["prometheus", *(f"--{name}={value}" for name, value in options.items())]

    def get(self, path, **parameters):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            reply = json.loads(connection.getresponse().read())
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def query(self, expression):
        """The labels and the value of each series, now."""
        return [(each["metric"], float(each["value"][1])) for each in self.get("query", query=expression)["result"]]
