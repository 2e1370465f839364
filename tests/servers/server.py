"""A child process that keeps its folder and its port, so that it can be stopped and started again."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

START_SECONDS_MAX = 120
STOP_SECONDS_MAX = 20


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server:
    """Runs for the length of a `with` block. A subclass gives the command, and what it prints once it is ready."""

    ready_message: str

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None

    def command(self):
        raise NotImplementedError

    def start(self):
        """Return once clients can connect."""
        log = self.folder / "server.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS_MAX
        while self.ready_message not in (said := log.read_text()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start: {said[-2000:]}")
            time.sleep(0.02)

    def stop(self):
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS_MAX)
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
