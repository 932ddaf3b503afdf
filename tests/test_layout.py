import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["configs", "envs", "rewards", "training", "launch"]


def imports(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield [*base, *(node.module or node.names[0].name).split(".")][0]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_table(layer):
    forbidden = {"termrise", *LAYERS[LAYERS.index(layer) + 1 :]}
    if layer in LAYERS[:3]:
        forbidden |= {"torch", "transformers"}
    if layer != "launch":
        forbidden |= {"typer", "rich"}
    found = {(path.name, name) for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    assert found
    assert {(file, name) for file, name in found if name in forbidden} == set()


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert set(listed) == {".".join(("termrise", *folder.parts)) for folder in folders}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["tasks", "generate", "--out", "x"], ["train", "smoke", "--dry-run"]]
)
def test_quick_commands_do_not_import_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "termrise.launch", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported
