"""One PostgreSQL cluster, which asks for a password. It refuses to run as root, so root runs it as `nobody`."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from tests.servers.server import STOP_SECONDS_MAX, Server, free_ports

PASSWORD = "s3cret-word"


def _program(name):
    """Debian keeps the server's programs off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(installed[-1]) if installed else name


class PostgresServer(Server):
    ready_message = "database system is ready to accept connections"

    def __init__(self, folder, certificates=None):
        """With certificates it also takes TLS."""
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self._numbers = count()
        self._home = Path(tempfile.mkdtemp(prefix="postgres-"))  # Another user may not be able to enter `folder`.
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self._settings |= {"dynamic_shared_memory_type": "mmap", "max_prepared_transactions": 2}
        (self._home / "password").write_text(PASSWORD)
        if certificates:
            cert, key = (shutil.copy(file, self._home) for file in (certificates.certificate, certificates.key))
            Path(key).chmod(0o600)
            self._settings |= {"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}
        self._as_user = []
        if os.geteuid() == 0:
            self._as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
            for path in (self._home, *self._home.iterdir()):
                shutil.chown(path, "nobody")
        options = ["--username=postline", "--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--encoding=UTF8"]
        initdb = [*self._as_user, _program("initdb"), "--no-sync", *options, "data"]
        subprocess.run(initdb, cwd=self._home, check=True, capture_output=True)

    def command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [*self._as_user, _program("postgres"), "-D", self._home / "data", *settings]

    def url(self, database="postgres"):
        return f"postgresql://postline:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_url(self):
        """Of an empty schema, which is far cheaper than a database."""
        schema = f"schema_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"

    def kill(self):
        """As abruptly as a crash, but leaving no process behind that would keep the next start from its memory."""
        if self.process and self.process.poll() is None:
            children = psutil.Process(self.process.pid).children()
            self.process.send_signal(signal.SIGQUIT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS_MAX)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        super().kill()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._home)
