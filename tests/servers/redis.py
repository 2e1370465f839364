"""One redis-server, and one sentinel. The server saves nothing unless told to, so a restart finds it empty."""

from tests.servers.server import Server, free_ports


class RedisServer(Server):
    ready_message = "Ready to accept connections"

    def __init__(self, folder, *options, certificates=None):
        """With certificates, it speaks only TLS, and asks each client for one."""
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.url = f"{'rediss' if certificates else 'redis'}://127.0.0.1:{self.port}"
        self.options = ["--bind", "127.0.0.1", "--dir", self.folder, *options]
        if certificates:
            self.options += ["--port", "0", "--tls-port", str(self.port), "--tls-ca-cert-file", certificates.ca]
            self.options += ["--tls-cert-file", certificates.certificate, "--tls-key-file", certificates.key]
        else:
            self.options += ["--port", str(self.port)]

    def command(self):
        return ["redis-server", "--save", "", "--repl-diskless-sync-delay", "0", *self.options]


class SentinelServer(RedisServer):
    """Watches one master as the service "Books". It needs no other sentinel's vote."""

    ready_message = "+monitor master"

    def __init__(self, folder, master):
        super().__init__(folder)
        lines = [f"monitor Books 127.0.0.1 {master.port} 1", "down-after-milliseconds Books 2000"]
        lines.append("failover-timeout Books 5000")
        (self.folder / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in lines))

    def command(self):
        return ["redis-server", self.folder / "sentinel.conf", "--sentinel", *self.options]
