"""One redis-server. It saves nothing unless told to, so a restart finds it empty."""

from tests.servers.server import Server, free_ports


class RedisServer(Server):
    ready_message = "Ready to accept connections"

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.url = f"redis://127.0.0.1:{self.port}"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, "--save", ""]
