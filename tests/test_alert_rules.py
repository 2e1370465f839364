"""Prometheus' rules: promtool runs their cases, and none may lack cases or a section of the runbook."""

import re
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "deploy/prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}


def promtool(*words):
    done = subprocess.run(["promtool", *words], cwd=FOLDER, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_passes_the_cases():
    promtool("check", "config", "--syntax-only", "prometheus.yml")
    promtool("check", "rules", "--lint-fatal", "alerts.yml")
    promtool("test", "rules", "alerts.test.yml")


def test_each_alert_has_a_case_that_fires_and_one_that_stays_quiet():
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    cases = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(name, fires) for name in RULES for fires in (True, False)}


def test_each_alert_names_its_section_of_the_runbook():
    sections = dict(re.findall(r"^## (\w+)\n\n(.+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE))
    assert sections.keys() == RULES.keys()
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert sections[name].startswith(f"{rule['labels']['severity'].capitalize()}. ")
