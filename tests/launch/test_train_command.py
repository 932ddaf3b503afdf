import json
import shutil
from pathlib import Path

import pytest
import yaml

from scripted import read_lines
from termrise.configs.errors import UserError

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"


@pytest.fixture
def recipe_file(tmp_path, tiny_folder):
    """A random model on a folder of tasks that are not generated."""
    rpr = {"kind": "rpr", "steps": 2, "tasks_per_step": 2, "actor_lr": 1e-3, "gamma": 0.9, "reward": "scripted:effort"}
    recipe = {
        "run": {"dir": str(tmp_path / "run"), "deterministic": True},
        "model": {"name": str(tiny_folder)},
        "tasks": {"path": str(EXAMPLES)},
        "rollout": {"one_line": True, "max_turns": 2, "max_reply_tokens": 4},
        "wandb": {"mode": "disabled"},
        "stages": [
            {**rpr, "critic": {"cold_start": True, "warmup_steps": 1, "calibration_steps": 1}},
            {**rpr, "critic": {"calibration_steps": 1}},
        ],
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return str(tmp_path / "recipe.yaml")


def test_a_dry_run_prints_the_recipe_and_the_plan_and_writes_nothing(cli, tmp_path):
    result = cli("train", "quickstart", "run.seed=7", "cluster.check_fit=false", "--dry-run", cwd=tmp_path)
    assert (result.returncode, yaml.safe_load(result.stdout)["run"]["seed"]) == (0, 7)
    assert "#   rpr-2: " in result.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run.sed=1", 'did you mean "seed"?'),
        ("stages.1.steps=many", 'stages[1].steps: expected a whole number, got "many"'),
        ("stages.1.reward=sprr", 'stages[1].reward: unknown name "sprr"; did you mean "spr"?'),
        ("stages.1.divisors={copy-fil: 2}", 'did you mean "copy-file"?'),
        ("model.name=./missing", "model.name: ./missing is not a folder"),
        ("tasks.path=missing", "tasks.path: "),
        ("tasks.path=.", "no readable task"),
        ("parallel.offload=all", "only ZeRO-3 offloads weights"),
        ("parallel.mlp_tiles=4", "set strategy to zero2 or zero3"),
        ("vllm.urls=http://127.0.0.1:8000", "set rollout.sampler to vllm"),
        ("vllm.urls=[node1]", "vllm.urls[0]: "),
        ("--nodes=2", "--meet-at: "),
        ("stages=[{kind: sft, data: missing.jsonl}]", "stages[0].data: missing.jsonl: no such file"),
        ("stages.0.discovery.teacher=true", "set endpoint.url and endpoint.model"),
        ("rollout.protocol=terminus-2", "one_line is for the bash protocol"),
        ("stages=[]", "stages: there are none"),
    ],
)
def test_bad_input_is_one_message_and_status_2(cli, tmp_path, override, message):
    result = cli("train", "smoke", override, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_model_without_a_chat_template_is_refused_before_any_work(train, recipe_file, tiny_folder, tmp_path):
    bare = shutil.copytree(tiny_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("chat_template.*"))
    with pytest.raises(UserError, match="has no chat template"):
        train(recipe_file, f"model.name={bare}")
    assert not (tmp_path / "run").exists()


def test_a_pool_that_the_gate_empties_is_refused(train, recipe_file, make_task):
    for name in "ab":
        task = make_task({"solution/solve.sh": "true"}, name=name)
    with pytest.raises(UserError, match="the gate admitted no train task"):
        train(recipe_file, f"tasks.path={task.path.parent}", "tasks.overlap_words=null")


@pytest.mark.slow
def test_a_folder_of_tasks_trains_and_its_model_is_evaluated(cli, recipe_file, tmp_path):
    (data := tmp_path / "chats.jsonl").write_text('{"prompt": "a", "completion": "b"}')
    recipe = yaml.safe_load(Path(recipe_file).read_text())
    Path(recipe_file).write_text(
        json.dumps(recipe | {"stages": [{"kind": "sft", "data": str(data)}, *recipe["stages"]]})
    )
    result = cli("train", recipe_file)
    assert result.returncode == 0, result.stderr
    assert "3 tasks admitted" in result.stderr
    assert "rpr-2" in result.stdout
    assert "from sft-1 on, the model has also learned from the dataset chats.jsonl" in result.stdout
    trained_on = {row["task"] for row in read_lines(tmp_path / "run/stages/rpr-2/episodes.jsonl")}
    tested_on = {row["task"] for row in read_lines(tmp_path / "run/stages/rpr-2/eval.jsonl")}
    assert (len(trained_on), len(trained_on | tested_on)) == (2, 3)

    evaluated = cli(
        "eval", tmp_path / "run/stages/rpr-2/actor", "--tasks", EXAMPLES, "--json", "--out", tmp_path / "out"
    )
    *tasks, summary = map(json.loads, evaluated.stdout.splitlines())
    assert [task["outcome"] for task in tasks] == ["fail"] * 3
    assert (summary["pass_rate"], summary["n"], summary["ci95"][0], summary["turns"]) == (0, 3, 0, 2)
    paired = json.loads(cli("compare", tmp_path / "run", tmp_path / "out", "--json").stdout.splitlines()[-1])
    assert (paired["n"], paired["b"]["unpaired"]) == (1, 2)
    assert paired["a"]["taught_by"] == paired["b"]["taught_by"] == ["the dataset chats.jsonl"]
