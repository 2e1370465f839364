"""The README's transcript is run as it stands, but for the port, and the docs' links are followed."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
SHOWN_URL = "http://127.0.0.1:8420"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, heading in re.findall(r"\]\(([\w./-]+\.md|(?=#))(?:#([\w-]+))?\)", page.read_text()):
            titles = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert not heading or heading in anchors, (page.name, name, heading)


def test_the_transcript_is_true(tmp_path):
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", README, re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": environment, "text": True, "stdout": subprocess.PIPE}
    assert len(steps) > 5
    with ExitStack() as stack:
        for command, shown in steps:
            if command.endswith("&"):
                words = [*shlex.split(command[:-1]), "--listen", "127.0.0.1:0"]
                daemon = stack.enter_context(subprocess.Popen(words, **options))
                stack.callback(daemon.terminate)
                said = daemon.stdout.readline()
                environment["POSTLINE_URL"] = said.split()[-1]
                assert said.replace(environment["POSTLINE_URL"], SHOWN_URL) == shown
            else:
                assert subprocess.run(command, shell=True, stderr=subprocess.STDOUT, **options).stdout == shown
    program = (tmp_path / "ledger/views.sql").read_text()
    (excerpt,) = re.findall(r"```sql\n(.*?)```", README, re.DOTALL)
    assert [line for line in excerpt.splitlines() if line not in program.splitlines()] == []
