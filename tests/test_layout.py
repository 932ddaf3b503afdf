import ast
import graphlib
import os
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["configs", "envs", "rewards", "training", "launch"]
SOURCE = [path.relative_to(ROOT) for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def imports(path):
    """Each as a tuple of names. Those of termrise's own modules begin with one of the five folders."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parts[: -node.level] if node.level else ()
            yield from ((*base, *(node.module or alias.name).split(".")) for alias in node.names)


def own_imports():
    return [(path.with_suffix("").parts, name) for path in SOURCE for name in imports(path) if name[0] in FOLDERS]


def test_no_two_packages_or_modules_import_each_other():
    """Not even by way of others. Each import counts between the two entries of the deepest folder that holds both."""
    needs = defaultdict(set)
    for source, target in own_imports():
        if depth := next((n for n, (a, b) in enumerate(zip(source, target, strict=False), 1) if a != b), None):
            needs[source[:depth]].add(target[:depth])
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 200


def test_imports_point_up_the_table_in_the_manual():
    table = (ROOT / "docs/concepts/architecture.md").read_text().partition("| Package |")[2].partition("\n\n")[0]
    cells = (row.split("|")[1] for row in table.splitlines()[2:])
    order = [tuple(name.strip(" `/").removesuffix(".py").split("/")) for cell in cells for name in cell.split(",")]

    def place(module):
        return order.index(max((entry for entry in order if module[: len(entry)] == entry), key=len))

    assert {path.parts[:2] for path in SOURCE if len(path.parts) > 2} <= {entry[:2] for entry in order}
    assert [(source, target) for source, target in own_imports() if place(target) > place(source)] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_only_training_uses_torch_and_only_launch_the_terminal(folder):
    forbidden = {"termrise", *(("torch", "transformers") if folder in FOLDERS[:3] else ())}
    forbidden |= set() if folder == "launch" else {"typer", "rich"}
    found = {(path, name[0]) for path in SOURCE if path.parts[0] == folder for name in imports(path)}
    assert found
    assert {(path, name) for path, name in found if name in forbidden} == set()


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) - {"termrise"} == {".".join(("termrise", *path.parts[:-1])) for path in SOURCE}


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["tasks", "generate", "--out", "x"], ["train", "smoke", "cluster.check_fit=false", "--dry-run"]],
)
def test_quick_commands_do_not_import_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "termrise.launch", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


def test_a_skipped_test_fails_in_ci(tmp_path):
    assert "--no-skips" in (ROOT / ".ci/run").read_text()
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it():\n    pytest.skip('not today')\n")
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "conftest", "test_it.py"]
    env = os.environ | {"PYTEST_ADDOPTS": ""}
    runs = [
        subprocess.run([*command, *more], cwd=tmp_path, env=env, capture_output=True) for more in ([], ["--no-skips"])
    ]
    assert [run.returncode for run in runs] == [0, 1]
