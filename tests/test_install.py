"""Postline as users get it: in a new virtual environment, away from the checkout and the development tools."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["views", "adapters", "daemon"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
PROGRAM = """
CREATE STREAM sales (id BIGINT PRIMARY KEY, shop TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
CREATE VIEW takings AS SELECT shop, SUM(amount) AS total FROM sales GROUP BY shop;
"""


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    paths = (path for name in FOLDERS for path in (folder / name).rglob("*"))
    return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, so that uncommitted work is tested and the checkout is left clean."""
    copy = tmp_path_factory.mktemp("repository")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ["pyproject.toml", "README.md", ".gitignore"]:
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in [["init"], ["add", "."], ["commit", "--message", "Copy"]]:
        run(*git, *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs(origin, repository, venv, tmp_path):
    pip, python, postline = (venv / "bin" / name for name in ["pip", "python", "postline"])
    if origin == "wheel":
        run(pip, "wheel", "--no-deps", repository, cwd=tmp_path)
        (requirement,) = tmp_path.glob("postline-*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    run(pip, "uninstall", "--yes", "postline", cwd=tmp_path)
    assert not postline.exists()
    run(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement, cwd=tmp_path)

    installed = Path(run(python, "-c", "import postline.views as v; print(v.__file__)", cwd=tmp_path)).parents[1]
    assert installed.is_relative_to(venv)
    assert files_in(installed) == files_in(repository)

    assert re.search(r"[1-9][\d,]* posted", run(postline, "demo", "--seconds", "2", cwd=tmp_path))

    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/views.sql").write_text(PROGRAM)
    (tmp_path / "sales.csv").write_text("id,shop,amount\n1,north,0.10\n2,north,0.20\n2,north,0.20\n")
    run(postline, "batch", "shop", "sales=sales.csv", "--out", "out", "--format", "jsonl", cwd=tmp_path)
    assert json.loads((tmp_path / "out/takings.jsonl").read_text()) == {"shop": "north", "total": "0.30"}
