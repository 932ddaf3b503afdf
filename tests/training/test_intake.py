"""A run's tasks: gated as they are drawn, known by their content, and reported by suite."""

import asyncio
import json
import random
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from crashes import EVERY_STEP, after_row, step_of

from benchmarks.kills import contents
from engine import ARCHIVE
from scripted import chat_server, read_lines
from termrise.configs.errors import MachineError, Outage, UserError
from termrise.configs.loader import load_recipe
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.dedup.fingerprints import read_fingerprints
from termrise.envs.gate import admission
from termrise.envs.runtime.images.prepare import Preparer
from termrise.envs.tasks.read import read_task, read_tasks
from termrise.training.data import intake
from termrise.training.data.preview import preview
from termrise.training.runner.checks import check_recipe

RPR = "{kind: rpr, advantage: grpo, steps: 1, tasks_per_step: 2, rollouts_per_task: 2}"
FAILING = {"solution/solve.sh": "true"}


def record(path):
    return json.loads(path.read_text())


@pytest.fixture
def corpus(make_task, tmp_path):
    """Writes tasks with no reference solution, and gives the keys for its folders `train` and `test`."""

    def write(*names, **files):
        for name in names:
            text = f"Write done to out.txt, for {name.partition('/')[2]}."
            make_task({"instruction.md": text, "solution/solve.sh": None} | files, f"corpus/{name}", read=False)
        return [f"tasks.path={write.root}/train", f"tasks.test_path={write.root}/test"]

    write.root = tmp_path / "tasks/corpus"
    return write


@pytest.fixture
def large(corpus):
    """More tasks than are gated at the start, of which every third is rejected."""
    corpus(*(f"train/bad{n}" for n in range(8)), **FAILING)
    keys = corpus("test/held", *(f"train/good{n}" for n in range(16)))
    return [*keys, f"stages=[{RPR}]", "stages.0.steps=3", "stages.0.tasks_per_step=3"]


@pytest.mark.parametrize("scheduler", ["uniform", pytest.param("lineage", marks=pytest.mark.integration)])
def test_tasks_are_gated_as_they_are_drawn_and_timing_changes_nothing(
    train, easy_recipe, large, tmp_path, monkeypatch, scheduler
):
    monkeypatch.setattr(intake, "_FIRST", 2)
    keys, run = [*large, f"pool.scheduler={scheduler}", EVERY_STEP], tmp_path / "unbroken"
    train(easy_recipe, *keys, f"run.dir={run}")
    gate, episodes = record(run / "gate.json"), read_lines(run / "stages/rpr-1/episodes.jsonl")
    rejected = {row["name"] for row in gate["gated"] if not row["ok"]}
    assert (len(episodes), {row["task"][:4] for row in episodes}) == (3 * 3 * 2, {"good"})
    assert (len(rejected) > 2, record(run / "stages/rpr-1/pool.json")["rejected"]) == (True, sorted(rejected))
    assert 0 < gate["pending"] == 25 - len(gate["gated"])
    proofs = {row["name"]: row.get("proven_by") for row in gate["gated"] if row["proven"]}
    assert proofs == {"held": "base"} | {row["task"]: "rpr-1" for row in episodes}

    async def slowly(*arguments, gate=admission.gate):
        await asyncio.sleep(random.random() / 10)
        return await gate(*arguments)

    with patch.object(admission, "gate", slowly):
        with after_row(step_of(run, "ppo", 1)):
            train(easy_recipe, *keys)
        train(easy_recipe, *keys)
    assert (contents(tmp_path / "run"), record(tmp_path / "run/gate.json")) == (contents(run), gate)


@pytest.mark.integration
def test_two_ranks_with_overlap_draw_what_one_does(train, launch, easy_recipe, large, tmp_path):
    keys = [*large, "stages.0.max_staleness=1", "stages.0.steps=6"]
    train(easy_recipe, *keys, f"run.dir={tmp_path / 'alone'}")
    result = launch("torchrun", "-m", "termrise.launch", "train", easy_recipe, *keys)
    assert (result.returncode, "is rejected and replaced" in result.stderr) == (0, True), result.stderr
    two, one = (read_lines(tmp_path / name / "stages/rpr-1/episodes.jsonl") for name in ("run", "alone"))
    assert [row["task"] for row in two] == [row["task"] for row in one]


@pytest.mark.integration
def test_a_task_is_prepared_when_it_is_drawn_and_one_without_its_image_comes_back_with_it(
    train, easy_recipe, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(intake, "_FIRST", 1)
    for name in ("train/a", "train/b", "test/held", "train/late"):
        keys = corpus(name, **{"environment/Dockerfile": f"FROM {name.partition('/')[2]}\nWORKDIR /app\n"})
    images = dict.fromkeys(("a", "b", "held"), str(ARCHIVE)) | {"late": str(tmp_path / "late.tar")}
    keys += [f"sandbox={json.dumps({'store': str(tmp_path / 'store'), 'images': images})}"]
    stage = RPR.replace("tasks_per_step: 2", "tasks_per_step: 3")
    recipe = load_recipe(easy_recipe, keys)
    assert train(easy_recipe, *keys, f"stages=[{stage}]")[-1]["eval"]["pass_rate"] == 1
    rows = {row["name"]: row for row in record(tmp_path / "run/gate.json")["gated"]}
    assert {name for name, row in rows.items() if "its image is prepared" in row["sandbox"]} == {"a", "b", "held"}
    assert rows["late"]["reason"].startswith("it cannot be prepared")

    (tmp_path / "late.tar").symlink_to(ARCHIVE)
    Preparer(recipe.sandbox).prepare(read_task(corpus.root / "train/late"))
    train(easy_recipe, *keys, f"stages=[{stage}, {stage}]")
    assert "late" in {row["task"] for row in read_lines(tmp_path / "run/stages/rpr-2/episodes.jsonl")}


def test_an_edited_test_task_is_refused_and_an_edited_training_task_starts_afresh(train, easy_recipe, corpus, tmp_path):
    never = {"tests/test.sh": "echo 0 > /logs/verifier/reward.txt"}
    corpus("test/held", **never)
    keys, run = [*corpus("train/a", "train/b"), f"stages=[{RPR}]"], tmp_path / "run"
    assert train(easy_recipe, *keys)[-1]["eval"]["pass_rate"] == 0
    corpus("test/held")
    with pytest.raises(UserError, match=r"(?s)take a new baseline.*held has been edited"):
        train(easy_recipe, *keys, f"stages=[{RPR}, {RPR}]")
    branch = train(easy_recipe, *keys, f"run.dir={tmp_path / 'branch'}", f"run.branch_from={run}")
    assert (branch[0]["eval"]["pass_rate"], branch[1]["eval"]["vs_base"]["gain"]) == (1, 0)

    corpus("test/held", "train/a", **never)
    corpus("test/late")
    assert train(easy_recipe, *keys, f"stages=[{RPR}, {RPR}]")[-1]["eval"]["n"] == 1
    assert record(run / "stages/rpr-2/pool.json")["outcomes"] == {"a": {"fail": 2}, "b": {"pass": 4}}
    assert [row["proven"] for row in record(run / "gate.json")["gated"] if row["name"] == "a"] == [False]
    with after_row(step_of(run, "eval", -1) + 1, lambda: corpus("test/held"), UserError):
        train(easy_recipe, *keys, f"stages=[{RPR}, {RPR}, {RPR}]")


def test_what_a_model_trained_on_is_never_held_out_later(train, easy_recipe, corpus, tmp_path):
    keys = [*corpus("train/a", "train/b", "test/held"), f"stages=[{RPR}]"]
    actor = tmp_path / "run" / train(easy_recipe, *keys)[-1]["actor"]
    shutil.move(corpus.root / "train/a", corpus.root / "test/renamed")
    with pytest.raises(UserError, match="that this one holds out, such as renamed"):
        train(easy_recipe, *keys, f"run.dir={tmp_path / 'branch'}", f"run.branch_from={tmp_path / 'run'}")

    (corpus.root / "train/b").rename(corpus.root / "b")
    corpus("train/c")
    model = shutil.copytree(actor, tmp_path / "elsewhere")
    stages = train(easy_recipe, *keys, f"run.dir={tmp_path / 'next'}", f"model.name={model}")
    assert list(record(tmp_path / "next/stages/base/passed.json")["passed"]) == ["held"]
    seen = read_fingerprints(tmp_path / "next" / stages[-1]["actor"]).seen(read_tasks([corpus.root])[0])
    assert sorted(task.name for task in seen) == ["b", "c", "renamed"]


def test_each_suite_has_its_row_and_its_repeats(train, easy_recipe, corpus, tmp_path):
    corpus("hard/x", **{"tests/test.sh": "echo 0 > /logs/verifier/reward.txt"})
    keys = [*corpus("train/a", "test/y", "test/z"), f"stages=[{RPR}]", "eval.repeats=2"]
    result = train(easy_recipe, *keys, f"tasks.suites={{hard: {{path: {corpus.root}/hard, repeats: 3}}}}")[-1]["eval"]
    rows = {name: (s["pass_rate"], s["n"], s["repeats"], s["vs_base"]["gain"]) for name, s in result["suites"].items()}
    assert (rows, result["n"], result["episodes"]) == ({"test": (1, 2, 2, 0), "hard": (0, 1, 3, 0)}, 3, 7)
    assert read_lines(tmp_path / "run/metrics.jsonl")[-1]["suites/hard/pass_rate"] == 0
    assert record(tmp_path / "run/stages/base/passed.json")["keys"]["x"] == read_task(corpus.root / "hard/x").key


def test_a_dry_run_counts_what_the_run_will_have(easy_recipe, corpus):
    corpus("train/unreadable", **{"task.toml": "["})
    corpus("train/windows", **{"task.toml": "[environment]\nos = 'windows'"})
    corpus("train/copy", **{"instruction.md": "write done to out.txt for held"})
    recipe = load_recipe(easy_recipe, corpus("train/a", "train/held-v2", "test/held"))
    corpus("train/idle", **{"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    asyncio.run(admission.gate(read_task(corpus.root / "train/idle"), recipe.sandboxes))
    found = preview(recipe, check_recipe(recipe))
    assert (found.counts, {each.name: cause for cause, each in found.skipped}) == (
        {"train": 1, "test": 1},
        {
            "unreadable": "cannot be read",
            "copy": "overlap a held-out task",
            "held-v2": "overlap a held-out task",
            "idle": "were rejected by the gate before",
            "windows": "have no sandbox here",
        },
    )


@pytest.mark.parametrize(("stopped_after", "named"), [(0, ["B"]), (1, ["A", "B"]), (2, ["A"])])
def test_the_teachers_are_those_that_played(train, easy_recipe, corpus, tmp_path, stopped_after, named):
    discovery = {"attempts": 2, "rounds": 2, "teacher": True, "scaffolds": "plain"}
    stage = json.loads(Path(easy_recipe).read_text())["stages"][0] | {"discovery": discovery}
    with chat_server(lambda _: "anything") as url:
        keys = [*corpus("train/a", "test/held"), f"stages={json.dumps([stage])}", f"endpoint.url={url}"]
        with after_row(stopped_after):
            train(easy_recipe, *keys, "endpoint.model=A")
        stages = train(easy_recipe, *keys, "endpoint.model=B")
    stamp = record(tmp_path / "run/stages/rsr-1/actor/termrise.json")
    assert stages[-1]["taught_by"] == stamp["taught_by"] == [f"the teacher {name}" for name in named]


def test_an_outage_rejects_no_task(make_task, monkeypatch):
    def admit(outages):
        failing = [Outage("the Docker engine does not answer")] * outages
        with patch("termrise.envs.gate.gate.find_leak", side_effect=[*failing, ""]):
            return asyncio.run(admission.TaskValidator(SandboxConfig()).admit(make_task({"task.toml": f"# {outages}"})))

    monkeypatch.setattr(admission, "_OUTAGE_WAITS_S", (0, 0))
    assert admit(1).ok
    with pytest.raises(MachineError, match="does not answer"):
        admit(2)
