"""What the source may import."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["views", "adapters", "daemon"]  # Each may import those before it.
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: libraries for name, libraries in PROJECT["optional-dependencies"].items() if name != "dev"}
MODULES = {"grpcio-tools": "grpc_tools", "paho-mqtt": "paho", "protobuf": "google"}  # Where the names differ.
USED_INDIRECTLY = {"gssapi", "python_dateutil"}  # By aiokafka and by Arrow.


def imports():
    """Each source file, with the full name of each thing that it imports, at any depth."""
    for path in (path for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))):
        file = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(["postline", *file.parts[:-1]]))
                yield from ((file, [*module.split("."), alias.name]) for alias in node.names)


IMPORTS = list(imports())


def test_imports_point_one_way():
    inner = [(file, name) for file, name in IMPORTS if name[0] == "postline"]
    assert inner
    assert [(file, name) for file, name in inner if LAYERS.index(name[1]) > LAYERS.index(file.parts[0])] == []


def test_only_the_staged_layer_imports_llvmlite():
    assert {file.parent for file, name in IMPORTS if name[0] == "llvmlite"} == {Path("views/staging")}


def modules_of(requirements):
    names = (re.match(r"[\w-]+", requirement)[0] for requirement in requirements)
    return {MODULES.get(name, name.replace("-", "_")) for name in names}


def test_the_declared_dependencies_are_those_imported():
    imported = {name[0] for _, name in IMPORTS} - sys.stdlib_module_names - {"postline"}
    declared = modules_of(PROJECT["dependencies"]).union(*map(modules_of, EXTRAS.values()))
    assert declared - USED_INDIRECTLY == imported - USED_INDIRECTLY


def test_each_extra_that_is_named_to_users_exists():
    files = [
        ROOT / "README.md",
        *(ROOT / "docs").glob("*.md"),
        *(ROOT / file for file in {file for file, _ in IMPORTS}),
    ]
    named = {extra for file in files for extra in re.findall(r"postline\[(\w+)\]", file.read_text())}
    assert named == EXTRAS.keys()


def test_every_dependency_is_pinned():
    pinned = modules_of(re.findall(r".*==.*", (ROOT / "constraints.txt").read_text().lower().replace("_", "-")))
    wanted = modules_of(PROJECT["dependencies"]).union(*map(modules_of, PROJECT["optional-dependencies"].values()))
    assert wanted - pinned == {"postline"}


def test_every_benchmark_can_be_imported():
    """Few of them run in the tests, so nothing else would notice a name that has gone."""
    paths = [path.relative_to(ROOT) for path in (ROOT / "benchmarks").rglob("*.py") if "quix" not in path.parts]
    names = [".".join(path.with_suffix("").parts) for path in paths]
    assert "benchmarks.ways.__main__" in names
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=ROOT, check=True)
