"""Postline as the files in deploy/ start it, with their paths, port and neighbours swapped for local ones."""

import json
import re
import shlex
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from tests.daemon.process import POSTLINE
from tests.servers.server import Server, free_ports

ROOT = Path(__file__).parents[1]
PORT = 8420
_IMAGE = dict(re.findall(r"^(ENV|USER|ENTRYPOINT|CMD) (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE))
IMAGE_COMMAND = json.loads(_IMAGE["ENTRYPOINT"]) + json.loads(_IMAGE["CMD"])
IMAGE_USER = _IMAGE["USER"]


def assignments(text):
    return dict(word.split("=", 1) for word in shlex.split(text))


IMAGE_VARIABLES = {name: value for name, value in assignments(_IMAGE["ENV"]).items() if name != "PATH"}


class Deployed(Server):
    """It gets these variables and no others. Each of `mounts` becomes an empty folder."""

    ready_message = "Postline is ready"

    def __init__(self, folder, words, variables, mounts, swaps=None):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self._words, self._variables = words, variables
        self.mounts = {mount: self.folder / "mounts" / mount.lstrip("/") for mount in mounts}
        for path in self.mounts.values():
            path.mkdir(parents=True)
        addresses = {f"{host}:{PORT}": f"127.0.0.1:{self.port}" for host in ["0.0.0.0", "127.0.0.1", "postline"]}
        self._swaps = self.mounts | addresses | (swaps or {})

    def local(self, word):
        return re.sub("|".join(map(re.escape, self._swaps)), lambda found: str(self._swaps[found[0]]), word)

    def command(self):
        assert Path(self._words[0]).name == "postline"
        variables = [f"{name}={self.local(value)}" for name, value in self._variables.items()]
        return ["env", "-i", *variables, POSTLINE, *map(self.local, self._words[1:])]

    def answer(self, path, token=None, body=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            return connection.getresponse().status
