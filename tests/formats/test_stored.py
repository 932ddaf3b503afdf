"""A run and its pools, as each format version stored them, keep opening."""

import json
import shutil
from pathlib import Path

import pytest

from scripted import read_lines
from termrise.configs.growth import PoolConfig
from termrise.envs.dedup.fingerprints import read_fingerprints
from termrise.envs.pool.pool import Pool
from termrise.envs.storage import FORMAT_VERSION
from termrise.envs.tasks.read import read_tasks


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / str(request.param), tmp_path / "stored"))
    return tmp_path / "stored/run"


def test_the_run_resumes_from_its_checkpoint_and_can_be_branched(run, train, caplog):
    before = read_lines(run / "metrics.jsonl")
    with caplog.at_level("INFO"):
        stages = train("recipe.json")
    assert [stage["name"] for stage in stages] == ["base", "sft-1", "rsr-1", "evolve-1", "rpr-1", "rig-1", "rpr-2"]
    assert ("goes on from its checkpoint step-00000001" in caplog.text, "damaged" in caplog.text) == (True, False)
    after = read_lines(run / "metrics.jsonl")
    assert (after[: len(before)], after[len(before)]["pool/tasks"]) == (before, 3)
    branch = ["run.dir=branch", "run.branch_from=run/stages/rpr-1", "stages=[{kind: evolve}]"]
    assert train("recipe.json", *branch)[0]["critic"] == "inherited/critic"


def test_the_pool_opens_with_its_tasks_and_outcomes(run):
    pool = Pool([], {}, PoolConfig(scheduler="lineage"))
    pool.restore(run / "stages/rig-1/pool.json", run)
    assert sorted(pool.task(name).generation for name in pool.entries) == [0, 0, 1]
    assert [wrapper.name for wrapper in pool.task("done").wrappers] == ["cut-output"]
    assert sum(pool.latest(name)[1] for name in pool.entries) >= 2
    assert len(pool.draw(4, seed=0)) == 4


@pytest.mark.parametrize(
    "command", ["report", "export --out model-again", "export --what sft --out chats", "compare run"]
)
def test_the_commands_read_it(run, cli, command):
    result = cli(*command.split(), "run")
    assert result.returncode == 0, result.stderr


def test_the_run_keeps_its_split_and_its_actors_know_what_they_trained_on(run, train):
    """Split afresh, these keys would hold out one of the two tasks that the run has trained on."""
    sibling = shutil.copytree(run / "own/done", run / "own/done-v2")
    (sibling / "instruction.md").write_text("Write done to out.txt, again.")
    for path in (run / "run.json", Path("recipe.json")):
        path.write_text(
            path.read_text()
            .replace('"test_share": 0.0', '"test_share": 0')
            .replace('"test_share": 0', '"test_share": 0.99')
        )
    before = json.loads((run / "stages/base/passed.json").read_text())["passed"]
    train("recipe.json")
    assert json.loads((run / "stages/rpr-2/passed.json").read_text())["passed"].keys() == before.keys()
    tasks = read_tasks([run / "own/done", run / "tasks/test"])[0]
    for stage in ("rpr-1", "rpr-2"):
        assert [task.name for task in read_fingerprints(run / "stages" / stage / "actor").seen(tasks)] == ["done"]
