"""Runs a command in a process group of its own, which does not outlive it, nor the service."""

import os
import selectors
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from postline.daemon.jobs.settings import Job, StepTable
from postline.daemon.jobs.values import Values, filled

GRACE_SECONDS = 5
_LINGER_SECONDS = 1.0  # For output that its children still hold when it has exited.
_STEP_SECONDS = 0.02
_READ_BYTES = 1 << 16
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "SSH_AUTH_SOCK")
_SHELL = "/bin/sh"
# The group's leader reads from a pipe that closes when the service ends, however it ends.
_LEADER = f"trap '' TERM; read line; kill -s TERM 0; sleep {GRACE_SECONDS}; kill -s KILL 0"


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    environment: Mapping[str, str]
    folder: Path


def command_of(job: Job, table: StepTable, values: Values) -> Command:
    """A value is a variable, or lies within one word. A prefix gets one more word: a line for a shell, all quoted."""
    words = [_SHELL, "-c", table.run] if isinstance(table.run, str) else [filled(word, values) for word in table.run]
    own = {**values, **{name: filled(text, values) for name, text in table.env.items()}}
    inherited = {name: job.environment[name] for name in _INHERITED if name in job.environment}
    if table.via:
        line = shlex.join(["env", *(f"{name}={text}" for name, text in own.items()), *words])
        return Command([*table.via, line], inherited, job.folder)
    return Command(words, inherited | own, job.folder)


def execute(command: Command, take: Callable[[bytes], None], tick: Callable[[], None], stop: threading.Event) -> int:
    """Blocks, and gives its exit status. `take` is given its output and its errors, as they come. Raises OSError."""
    with _group() as group:
        process = subprocess.Popen(
            command.words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=command.folder,
            env=command.environment,
            process_group=group,
        )
        with process:
            try:
                _follow(process, group, take, tick, stop)
            finally:
                _signal(group, signal.SIGKILL)
                process.kill()  # It may have left the group.
    return process.returncode


def _follow(
    process: subprocess.Popen[bytes],
    group: int,
    take: Callable[[bytes], None],
    tick: Callable[[], None],
    stop: threading.Event,
) -> None:
    deadline: float | None = None
    with selectors.DefaultSelector() as selector:
        if process.stdout:
            selector.register(process.stdout, selectors.EVENT_READ)
        while (process.poll() is None or selector.get_map()) and (deadline is None or time.monotonic() < deadline):
            for key, _ in selector.select(_STEP_SECONDS):
                if output := os.read(key.fd, _READ_BYTES):
                    take(output)
                else:
                    selector.unregister(key.fd)
            tick()
            if deadline is None and stop.is_set():
                _signal(group, signal.SIGTERM)
                deadline = time.monotonic() + GRACE_SECONDS
            elif deadline is None and process.poll() is not None:
                deadline = time.monotonic() + _LINGER_SECONDS
        for key, _ in selector.select(0):  # However slow `take` and `tick` were, its last words are not lost.
            if output := os.read(key.fd, _READ_BYTES):
                take(output)


@contextmanager
def _group() -> Iterator[int]:
    """While its leader has not been waited for, no other group can have its number."""
    quiet, path = subprocess.DEVNULL, {"PATH": os.defpath}
    with subprocess.Popen(
        [_SHELL, "-c", _LEADER], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=path, process_group=0
    ) as leader:
        try:
            yield leader.pid
        finally:
            leader.kill()


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
