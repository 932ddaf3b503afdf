"""Real Harbor beside termrise, and a whole run on Docker."""

import asyncio
import json

import docker
import pytest

from engine import BASE, harbor_trials
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.gate.gate import play
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task

pytestmark = [pytest.mark.integration, pytest.mark.slow]


def test_harbor_agrees_on_generated_tasks(engine, tmp_path):
    """Some get a reference that does nothing, so that there are failures to agree on."""
    paths = [write_task(draft, tmp_path) for draft in list(generate(32, 0))[6:30]]
    for path in paths[::6]:
        (path / "solution/solve.sh").write_text("#!/bin/bash\n")
    with docker.APIClient(engine) as api:
        api.tag(BASE, "buildpack-deps", "bookworm-scm")
    theirs = {trial.task: trial.reward == 1 for trial in harbor_trials(tmp_path, "oracle", engine, "--n-concurrent=8")}
    assert sorted(theirs.values()) == [False] * 4 + [True] * 20
    for config in (SandboxConfig(kind="bubblewrap"), SandboxConfig(kind="docker", docker={"hosts": engine})):
        assert {p.name: asyncio.run(play(read_task(p), config, reference=True))[0].success for p in paths} == theirs


def test_the_smoke_recipe_completes_on_docker(cli, engine, tmp_path):
    keys = ["sandbox.kind=docker", f"sandbox.docker.hosts={engine}", f"sandbox.images={json.dumps({'*': BASE})}"]
    result = cli("train", "smoke", *keys, cwd=tmp_path)
    assert (result.returncode, "18 tasks run in docker" in result.stderr) == (0, True), result.stderr
    stages = json.loads((tmp_path / "runs/smoke/summary.json").read_text())["stages"]
    assert [(stage["eval"]["n"], stage["eval"]["errors"]) for stage in stages] == [(12, 0)] * 5
