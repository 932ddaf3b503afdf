"""The manual's links, its generated page, and as many of its commands as can be run here."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import typer.main

from scripts import recipe_keys
from termrise.configs.loader import load_recipe, shipped
from termrise.launch.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", page.read_text())
    return [(language, textwrap.dedent(text)) for language, text in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_of_keys_is_the_schemas():
    assert (ROOT / "docs/reference/keys.md").read_text() == recipe_keys.page()


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text())
    targets = [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]
    assert [(path, a) for path, a in targets if not path.exists() or (a and a not in anchors(path))] == []


@each_page
def test_commands_have_real_flags_and_keys(page):
    lines = (
        line for language, text in blocks(page) if language == "sh" for line in text.replace("\\\n", "").splitlines()
    )
    for words in (shlex.split(line, comments=True) for line in lines if re.match(r"(\w+=\S+ )*termrise ", line)):
        command, words = typer.main.get_command(app), words[words.index("termrise") + 1 :]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags
        if command.name in ("train", "doctor") and words and words[0] in shipped():
            load_recipe(words[0], [word for word in words if "=" in word and not word.startswith("-")])


def follow(page, folder, heading, until, skip="^$"):
    """Writes the files of a part of a page, and runs its commands."""
    text = (ROOT / page).read_text()
    (part := folder / "part.md").write_text(text[text.index(heading) : text.index(until) if until else None])
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    env, ran = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, 0
    for language, block in blocks(part):
        if language != "sh":
            (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)
        for line in block.splitlines() if language == "sh" else ():
            if not re.search(skip, line):
                result = subprocess.run(["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True)
                assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
                ran += 1
    return ran


def test_the_tutorial_grows_a_pool(tmp_path):
    assert follow("docs/tutorial.md", tmp_path, "## Growing", None, skip="runs/quickstart|train everything") == 3


def test_the_plug_ins_in_the_manual_load_and_are_those_of_the_examples(tmp_path):
    assert follow("docs/how-to/plug-ins.md", tmp_path, "# Plug-ins", None) == 4
    assert "chmod" in (tmp_path / "commands.log").read_text() or "solve" in (tmp_path / "commands.log").read_text()
    shown = {path.name: path.read_text().partition("\n")[2] for path in tmp_path.glob("my_*.py")}
    assert [text in (ROOT / "examples/plugins" / name).read_text() for name, text in shown.items()] == [True] * 4


@pytest.mark.slow
def test_the_tutorial_trains_on_a_folder_of_tasks(tmp_path):
    assert follow("docs/tutorial.md", tmp_path, "## Training", "## Growing") == 7
    assert (tmp_path / "exports/mine/model.safetensors").exists()


@pytest.mark.slow
def test_the_readme_and_a_branch_of_its_run(tmp_path):
    assert follow("README.md", tmp_path, "## First commands", "## What the quickstart gives", skip="activate") >= 5
    assert follow("docs/how-to/resuming.md", tmp_path, "## Branching", None) == 1
