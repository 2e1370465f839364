"""The Compose file's service, run on local servers instead of in containers, and scraped by a real Prometheus."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
import yaml

from benchmarks.bank import oracle
from benchmarks.bank.generate import generate
from tests.daemon.process import postline
from tests.deployments import IMAGE_COMMAND, IMAGE_VARIABLES, ROOT, Deployed
from tests.kafka_client import KafkaClient, eventually
from tests.servers import RedisServer
from tests.servers.prometheus import PrometheusServer

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/postline.json").read_text())
WAVES = 5
JOB = """
[jobs.day_end.steps.close]
run = "exit 1"
"""


def container(folder, kafka, redis_server):
    service = SERVICES["postline"]
    sources = {inside: source for source, inside, *_ in (volume.split(":") for volume in service["volumes"])}
    neighbours = {"kafka:19092": kafka.address, "redis://redis:6379": redis_server.url}
    deployed = Deployed(folder, IMAGE_COMMAND, IMAGE_VARIABLES | service["environment"], sources, neighbours)
    program = shutil.copytree(ROOT / sources["/program"], deployed.mounts["/program"], dirs_exist_ok=True)
    with (program / "postline.toml").open("a") as settings:
        settings.write(JOB)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    subprocess.run(list(map(deployed.local, SERVICES["tokens"]["command"])), env=path, check=True)
    return deployed


def scraper(folder, deployed):
    """With the configuration in deploy/, but in a hurry."""
    configuration = yaml.safe_load(deployed.local((ROOT / "deploy/prometheus/prometheus.yml").read_text()))
    configuration["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in configuration["rule_files"]]
    configuration["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    return PrometheusServer(folder, configuration)


def rows_in(client, window):
    keys = client.keys(f"postline:{window}:*")
    return sorted(tuple(map(str, json.loads(row).values())) for row in client.mget(keys)) if keys else []


@pytest.fixture(scope="module")
def stack(tmp_path_factory, kafka):
    """Payments come in waves, each of which Prometheus sees. The topics' names are fixed, and no other test's."""
    folder, bus = tmp_path_factory.mktemp("stack"), KafkaClient(kafka.address)
    generate(folder, events=50_000, accounts=100, seed=1)
    for topic in " ".join(SERVICES["topics"]["environment"].values()).split():
        bus.create(topic)
    records = {name: (folder / f"{name}.jsonl").read_bytes().splitlines() for name in oracle.INPUTS}
    payments = records.pop("payments")
    for name, lines in records.items():
        bus.write(name, lines)
    with RedisServer(folder / "redis") as redis_server:
        deployed = container(folder / "postline", kafka, redis_server)
        with scraper(folder / "prometheus", deployed) as prometheus, deployed:
            postline("job", "run", "day_end", "--url", f"http://127.0.0.1:{deployed.port}")
            answered, sent = 'sum(postline_events_total{input="payments"})', 0
            for wave in range(WAVES):
                lines = [*payments[wave::WAVES], b"unreadable"]
                bus.write("payments", lines)
                sent += len(lines)
                eventually(lambda sent=sent: prometheus.query(answered) == [({}, sent)])
            client, wanted = redis.Redis.from_url(redis_server.url), oracle.compute(folder)
            yield SimpleNamespace(deployed=deployed, prometheus=prometheus, redis=client, bus=bus, wanted=wanted)


def test_the_bank_runs_from_kafka_to_kafka_and_redis(stack):
    for window in oracle.WINDOWS:
        rows = sorted(tuple(map(str, row)) for row in stack.wanted.table(window).fetchall())
        assert rows
        eventually(lambda window=window, rows=rows: rows_in(stack.redis, window) == rows)
    eventually(lambda: sum(1 for _ in stack.bus.read("journal")) == len(stack.wanted.table("journal")))
    _, _python, *words = SERVICES["postline"]["healthcheck"]["test"]
    subprocess.run([sys.executable, *map(stack.deployed.local, words)], env=os.environ | {"no_proxy": "*"}, check=True)


def data_of(prometheus, query):
    """The labels of its series, once each has a number."""

    def found():
        series = prometheus.query(query)
        return all(math.isfinite(value) for _, value in series) and [labels for labels, _ in series]

    try:
        return eventually(found, seconds=20)
    except AssertionError:
        pytest.fail(f"{query} gives {prometheus.query(query)}")


def test_every_query_of_the_dashboard_returns_data(stack):
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    (chosen,) = stack.prometheus.get(f"label/{label}/values", **{"match[]": metric})
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert panels
    for panel in panels:
        assert panel["targets"], panel["title"]
        for target in panel["targets"]:
            query = target["expr"].replace(f"${variable['name']}", chosen).replace("$__rate_interval", "5m")
            named = set(re.findall(r"\{\{(\w+)", target["legendFormat"]))
            assert all(named <= labels.keys() for labels in data_of(stack.prometheus, query)), query


def rules_of(prometheus):
    return [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]


def test_every_series_that_an_alert_names_has_data(stack):
    eventually(lambda: {rule["health"] for rule in rules_of(stack.prometheus)} == {"ok"})
    for rule in rules_of(stack.prometheus):
        selectors = re.findall(r"\b(?:up|postline_\w+)\b(?:\{.*?\})?", rule["query"])
        served = {label for selector in selectors for labels in data_of(stack.prometheus, selector) for label in labels}
        assert {"instance", *re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])} <= served, rule["name"]


def test_the_rejects_and_the_failed_job_raise_their_alerts(stack):
    def firing():
        alerts = stack.prometheus.get("alerts")["alerts"]
        return {alert["annotations"]["summary"] for alert in alerts if alert["state"] == "firing"}

    wanted = {"Events of payments were rejected. Run postline rejects.", "The last run of day_end ended as failed."}
    eventually(lambda: firing() >= wanted)


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_every_mounted_path_exists():
    sources = [volume.split(":")[0] for service in SERVICES.values() for volume in service.get("volumes", [])]
    assert {(ROOT / source).exists() for source in sources if source[0] == "."} == {True}
