"""Members of a cluster as real processes, and the faults that can befall them."""

import json
import os
import signal
from contextlib import ExitStack

from tests.daemon.process import Daemon, postline
from tests.kafka_client import eventually, unique

TOKEN = "a-token-that-all-members-share"
ENVIRONMENT = os.environ | {"POSTLINE_ADMIN_TOKEN": TOKEN, "POSTLINE_TOKEN": TOKEN}
SECONDS_MAX = 120
CLUSTER = """
[cluster]
group = "{group}"
brokers = "{brokers}"
storage = "{storage}"
shards = {shards}
session_seconds = {session}
"""


class Member(Daemon):
    def __init__(self, program, data):
        super().__init__(program, "--data", str(data), env=ENVIRONMENT)
        self.data, self.log = data, data.with_suffix(".txt")

    def status(self):
        code, body = self.request("/v1/status")
        return json.loads(body) if code == 200 else None

    def admin(self, name, **content):
        code, body = self.request(f"/v1/admin/{name}", json.dumps(content), {"Authorization": f"Bearer {TOKEN}"})
        assert code == 200, body
        return json.loads(body)

    def query(self, sql):
        code, body = self.request("/v1/query", json.dumps({"sql": sql}))
        assert code == 200, body
        return [json.loads(line) for line in body.splitlines()]

    def command(self, *words):
        return postline(*words, "--url", self.url, env=ENVIRONMENT)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)


class Cluster(ExitStack):
    def __init__(self, folder, brokers, views, settings="", *, shards=1, session=3):
        super().__init__()
        self.folder, self.program, self.group = folder, folder / "program", unique("ledger")
        self.members = {}
        self.table = CLUSTER.format(
            group=self.group, brokers=brokers, storage=folder / "storage", shards=shards, session=session
        )
        self.write(self.program, views, settings)

    def write(self, program, views, settings=""):
        program.mkdir(exist_ok=True)
        (program / "views.sql").write_text(views)
        (program / "postline.toml").write_text(self.table + settings)
        return program

    def launch(self, name):
        self.members[name] = member = Member(self.program, self.folder / name).launch()
        self.push(member)
        return member

    def start(self, *names):
        for member in [self.launch(name) for name in names]:
            member.await_ready()
        return self.settle()

    def kill(self, name, how=signal.SIGKILL):
        return self.members.pop(name).stop(how)

    def settle(self, *names):
        """Wait until just these members, or else all, serve every shard between them, evenly. Returns the status."""
        members = [self.members[name] for name in names or self.members]

        def settled():
            status = members[0].status()
            if not (status and status["ready"] and {*status["cluster"]["members"]} == {each.url for each in members}):
                return None
            owners = [shard["owner"] for shard in status["cluster"]["shards"]]
            loads = [owners.count(each.url) for each in members]
            return max(loads) - min(loads) < 2 and all(each.request("/readyz")[0] == 200 for each in members) and status

        return eventually(settled, SECONDS_MAX)

    def owner_of(self, shard, status):
        url = next(each["owner"] for each in status["cluster"]["shards"] if each["shard"] == shard)
        return next(name for name, member in self.members.items() if member.url == url)
