"""The Compose file's program, command line and configuration, run on local servers instead of in containers."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.bank import oracle
from benchmarks.bank.generate import generate
from tests.daemon.process import POSTLINE
from tests.kafka_client import KafkaClient, eventually
from tests.servers import RedisServer
from tests.servers.server import Server, free_ports

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PROMETHEUS = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
METRICS_PORT = PROMETHEUS["scrape_configs"][0]["static_configs"][0]["targets"][0].removeprefix("postline:")


class Container(Server):
    """The `postline` service, with its mounts, ports and neighbours swapped for local ones."""

    ready_message = "Postline is ready"

    def __init__(self, folder, kafka, redis_server):
        super().__init__(folder)
        self.service, (self.port,) = SERVICES["postline"], free_ports(1)
        mounts = (volume.split(":")[:2] for volume in self.service["volumes"])
        self.swaps = {inside: ROOT / source if source[0] == "." else self.folder / source for source, inside in mounts}
        self.swaps |= {f"{host}:{METRICS_PORT}": f"127.0.0.1:{self.port}" for host in ["0.0.0.0", "127.0.0.1"]}
        self.swaps |= {"kafka:19092": kafka.address, "redis://redis:6379": redis_server.url}
        self.swaps["/tokens"].mkdir()
        path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        subprocess.run(list(map(self.local, SERVICES["tokens"]["command"])), env=path, check=True)

    def local(self, word):
        return re.sub("|".join(map(re.escape, self.swaps)), lambda found: str(self.swaps[found[0]]), word)

    def command(self):
        variables = [f"{name}={self.local(value)}" for name, value in self.service["environment"].items()]
        return ["env", *variables, POSTLINE, *map(self.local, self.service["command"])]

    def is_healthy(self):
        _, _python, *words = self.service["healthcheck"]["test"]
        check = [sys.executable, *map(self.local, words)]
        return subprocess.run(check, env=os.environ | {"no_proxy": "*"}, capture_output=True).returncode == 0

    def labels_by_metric(self):
        token = Path(self.local(PROMETHEUS["scrape_configs"][0]["authorization"]["credentials_file"])).read_text()
        request = Request(f"http://127.0.0.1:{self.port}/metrics", headers={"Authorization": f"Bearer {token.strip()}"})
        with build_opener(ProxyHandler({})).open(request) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
        labels = defaultdict(set)
        for sample in (sample for family in families for sample in family.samples):
            labels[sample.name] |= set(sample.labels.items())
        return dict(labels)


def rows_in(client, window):
    keys = client.keys(f"postline:{window}:*")
    return sorted(tuple(map(str, json.loads(row).values())) for row in client.mget(keys)) if keys else []


@pytest.fixture(scope="module")
def stack(tmp_path_factory, kafka):
    """The topics' names are fixed, and no other test uses them."""
    folder = tmp_path_factory.mktemp("stack")
    generate(folder, events=5000, accounts=100, seed=1)
    with RedisServer(folder / "redis") as redis_server:
        bus = KafkaClient(kafka.address)
        for topic in " ".join(SERVICES["topics"]["environment"].values()).split():
            bus.create(topic)
        for name in oracle.INPUTS:
            bus.write(name, (folder / f"{name}.jsonl").read_bytes().splitlines())
        with Container(folder / "postline", kafka, redis_server) as container:
            wanted = oracle.compute(folder)
            lines = len(wanted.table("journal"))
            eventually(lambda: sum(1 for _ in bus.read("journal")) == lines)
            yield container, redis.Redis.from_url(redis_server.url), wanted


def test_the_bank_runs_from_kafka_to_redis(stack):
    container, client, wanted = stack
    for window in oracle.WINDOWS:
        rows = sorted(tuple(map(str, row)) for row in wanted.table(window).fetchall())
        assert rows
        eventually(lambda window=window, rows=rows: rows_in(client, window) == rows)
    assert container.is_healthy()


def queries():
    """Each query of the dashboard and the rules, with the text that shows its labels."""
    for panel in json.loads((ROOT / "deploy/grafana/dashboards/postline.json").read_text())["panels"]:
        yield from ((target["expr"], target["legendFormat"]) for target in panel["targets"])
    for name in PROMETHEUS["rule_files"]:
        for group in yaml.safe_load((ROOT / "deploy/prometheus" / name).read_text())["groups"]:
            yield from ((rule["expr"], rule["annotations"]["summary"]) for rule in group["rules"])


def test_the_dashboard_and_the_rules_ask_only_for_what_is_served(stack):
    served = stack[0].labels_by_metric() | {"up": set()}
    job = ("job", PROMETHEUS["scrape_configs"][0]["job_name"])  # Prometheus adds this, and `up`.
    for query, caption in queries():
        selectors = re.findall(r"\b(up|(?:postline|process)_\w+)(?:\{(.*?)\})?", query)
        assert selectors, query
        for metric, matchers in selectors:
            assert metric in served
            assert set(re.findall(r'(\w+)="(.*?)"', matchers)) <= served[metric] | {job}, query
        named = re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", caption)
        named += re.findall(r"\w+", " ".join(re.findall(r"(?:by|without) \((.*?)\)", query)))
        assert set(named) <= {label for metric, _ in selectors for label, _ in served[metric]}, query


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_every_mounted_path_exists():
    sources = [volume.split(":")[0] for service in SERVICES.values() for volume in service.get("volumes", [])]
    assert {(ROOT / source).exists() for source in sources if source[0] == "."} == {True}
