"""What the source may import."""

import ast
import re
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["views", "adapters", "daemon"]  # Each may import those before it.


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


def test_the_declared_dependencies_are_those_imported():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    imported = {name[0] for _, name in IMPORTS} - sys.stdlib_module_names - {"postline"}
    assert {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in declared} == imported
