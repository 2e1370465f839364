"""A contender's processes, from their start until they are killed, and what they have used."""

import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

PATIENCE_SECONDS = 120


class Failed(Exception):
    """The trial gets no figures, and the race goes on."""


def cpu_seconds(process):
    return sum(process.cpu_times()[:4])


class Running:
    def __init__(self, started, children, log):
        self.started, self._children, self._log = started, children, log
        self._processes = [psutil.Process(child.pid) for child in children]

    def cpu_seconds(self):
        return sum(map(cpu_seconds, self._processes))

    def peak_mb(self):
        """By the kernel's own high-water mark, which misses no peak between two samples."""
        if any(process.children() for process in self._processes):
            raise Failed("It has started processes whose time and memory are not counted.")
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self._processes)
        return sum(int(kib) for status in statuses for kib in re.findall(r"VmHWM:\s*(\d+)", status)) * 1024 / 1e6

    def check(self, last_progress):
        if any(child.poll() is not None for child in self._children):
            raise Failed(f"It ended: {self._log.read_text()[-3000:]}")
        if time.monotonic() - last_progress > PATIENCE_SECONDS:
            raise Failed(f"It came no nearer to its end in {PATIENCE_SECONDS} s: {self._log.read_text()[-3000:]}")


@contextmanager
def running(contender, start):
    log, commands = start.state / "contender.log", contender.commands(start)
    environment = os.environ | {"XDG_CACHE_HOME": str(start.state)}  # So Postline has no code from an earlier start.
    with log.open("wb") as output, ExitStack() as stack:
        started, children = time.monotonic(), []
        for command in commands:
            children.append(
                stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output, env=environment))
            )
            stack.callback(children[-1].kill)
        yield Running(started, children, log)
