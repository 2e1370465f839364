"""The README and the tutorial are followed as they stand, but for the port and the time, and so are all links."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
SHOWN_URL = "http://127.0.0.1:8420"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STEP = r"^\$ (.*)\n((?:(?![$`]).*\n)*)|^(?:Save this as|Add this to) `(.*)`:\n\n```\w+\n((?:(?!```).*\n)*)"
VARYING = r"(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d UTC| +\d+\.\d s|(?<=commit )\d+|(?<=started) +"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page))


def test_every_link_leads_somewhere():
    for page in PAGES:
        for name, heading in links(page):
            target = page.parent / (name or page.name)
            assert target.exists(), (page.name, name)
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if heading else []
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert not heading or heading in anchors, (page.name, name, heading)


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {ROOT / name for name, _ in links(PAGES[0])} == set()


def follow(text, folder):
    """Saves a page's files and runs its commands, in order."""
    steps = re.findall(STEP, text, re.MULTILINE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TZ": "UTC"}
    options = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}
    assert len(steps) > 5

    def output(command):
        return re.sub(VARYING, "", subprocess.run(command, shell=True, stderr=subprocess.STDOUT, **options).stdout)

    with ExitStack() as stack:
        for command, shown, name, content in steps:
            if name:
                with (folder / name).open("a") as file:
                    file.write(content)
            elif command.endswith("&"):
                words = [*shlex.split(command[:-1]), "--listen", "127.0.0.1:0"]
                daemon = stack.enter_context(subprocess.Popen(words, **options))
                stack.callback(daemon.terminate)
                said = daemon.stdout.readline()
                environment["POSTLINE_URL"] = said.split()[-1]
                assert said.replace(environment["POSTLINE_URL"], SHOWN_URL) == shown
            else:
                # A view may be waiting for a job to load a file.
                deadline = time.monotonic() + 60 * command.startswith("postline view")
                expected = re.sub(VARYING, "", shown)
                while (said := output(command)) != expected and time.monotonic() < deadline:
                    time.sleep(0.2)
                assert said == expected, command


def test_the_transcript_is_true(tmp_path):
    follow(README, tmp_path)
    program = (tmp_path / "ledger/views.sql").read_text()
    (excerpt,) = re.findall(r"```sql\n(.*?)```", README, re.DOTALL)
    assert [line for line in excerpt.splitlines() if line not in program.splitlines()] == []


def test_the_tutorial_is_true(tmp_path):
    hours_away = f'"0 {(datetime.now(UTC).hour + 12) % 24} * * *"'  # Or the schedule might start a run of its own.
    follow((ROOT / "docs/tutorial.md").read_text().replace('"0 4 * * *"', hours_away), tmp_path)
