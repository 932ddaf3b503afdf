import json
from pathlib import Path

import pytest

from scripted import read_lines
from termrise.configs.errors import UserError
from termrise.configs.steering import SteerConfig
from termrise.envs.digests import digest_file
from termrise.training.stages.rpr.stage import RprStage
from termrise.training.steering.alarms import Alarms
from termrise.training.steering.decisions import Cost, PastStage, RunProgress, choose, judge

ALL = dict.fromkeys(("rsr", "rpr", "evolve", "rig"), Cost(60, 10))
STALLED, ROLLED_BACK = PastStage("rpr", gaining=False), PastStage("rpr", gaining=False, rolled_back=True)


@pytest.mark.parametrize(
    ("past", "validation", "training", "least", "minutes", "expected"),
    [
        ([], 0.05, None, ALL, 0, "rsr"),
        ([PastStage("rsr")], 0.1, 0.1, ALL, 0, "rsr"),
        ([PastStage("rsr", gaining=False)], 0.1, 0.1, ALL, 0, "rpr"),
        ([PastStage("rsr")], 0.5, 0.5, ALL, 0, "rpr"),
        ([PastStage("rpr")], 0.5, 0.5, ALL, 0, "rpr"),
        ([STALLED], 0.5, 0.5, ALL, 0, "rsr"),
        ([STALLED], 0.5, 0.5, ALL | {"rsr": Cost(601)}, 0, "rpr"),
        ([STALLED, PastStage("rsr", gaining=False)], 0.5, 0.5, ALL, 0, "evolve"),
        ([PastStage("rpr")], 0.7, 0.95, ALL, 0, "evolve"),
        ([PastStage("evolve")], 0.7, 0.95, ALL, 0, "rpr"),
        ([PastStage("evolve"), PastStage("rpr")], 0.7, 0.95, ALL, 0, "rig"),
        ([PastStage("rpr")], 0.7, 0.95, {"rpr": Cost()}, 0, "has no evolve or rig stage"),
        ([PastStage("rpr")], 0.5, 0.5, ALL, 9.5, "budget"),
        ([], 0.5, None, {"rpr": Cost()}, 10, "budget"),
        ([ROLLED_BACK] * 3, 0.5, 0.5, ALL, 0, "lower the learning rates"),
    ],
)
def test_the_evidence_chooses_the_next_stage(past, validation, training, least, minutes, expected):
    kind, decision = choose(
        RunProgress(past, validation, training, Cost(minutes * 60), least), SteerConfig(max_minutes=10)
    )
    assert kind == expected or (kind is None and expected in decision.text)
    assert decision.numbers["validation"] == validation


@pytest.mark.parametrize(
    ("gained", "lost", "kind", "p"), [(0, 5, "rollback", 1 / 32), (0, 4, "keep", 1 / 16), (5, 0, "keep", 1)]
)
def test_only_a_loss_beyond_chance_is_rolled_back(gained, lost, kind, p):
    before = dict(enumerate([False] * gained + [True] * lost + [True] * 50))
    after = dict(enumerate([True] * gained + [False] * lost + [True] * 50))
    decision = judge(before, after, SteerConfig())
    assert (decision.kind, decision.numbers["p_worse"]) == (kind, pytest.approx(p))


HEALTHY = {"step": 0, "phase": "ppo", "episodes": 100, "entropy": 0.6, "logprob_gap": 0.01, "explained_variance": 0.3}
HEALTHY |= {"reward": 0.5, "pass_rate": 0.4, "errors": 1, "tampered": 0}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ({"entropy": 0.4, "reward": 0.8, "pass_rate": 0.7, "logprob_gap": 0.04, "explained_variance": None}, []),
        ({"entropy": 0.1}, ["entropy"]),
        ({"logprob_gap": 0.1}, ["logprob_gap"]),
        ({"explained_variance": -0.01}, ["critic"]),
        ({"reward": 0.7}, ["reward"]),
        ({"errors": 10}, ["errors"]),
        ({"tampered": 5}, ["tampering"]),
    ],
)
def test_each_alarm_sounds_once_and_not_again_after_a_resume(later, expected):
    rows, alarms = [HEALTHY] * 4 + [HEALTHY | later] * 8, Alarms([])
    assert [alarm.name for row in rows for alarm in alarms.after(row)] == expected
    assert Alarms(rows).after(rows[-1]) == []


@pytest.fixture
def steer(train, easy_recipe, make_task, tmp_path):
    """Runs stages after one that teaches the random model to pass. Returns the summary, and decisions by stage."""
    for name in "efghijkl":
        task = make_task({"instruction.md": f"Write done to out.txt, {name}.\n"}, name=f"../validation/{name}")
    chats = ({"prompt": f"Write done to out.txt, {name}.", "completion": "go"} for name in "mnopqrst")
    (tmp_path / "go.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    teach = {"kind": "sft", "data": str(tmp_path / "go.jsonl"), "lr": 0.1, "batch_size": 1}
    keys = ["rollout.protocol=scripted:Obedient", f"tasks.validation_path={task.path.parent}"]

    def run(stages, *more):
        summary = train(easy_recipe, *keys, "eval.temperature=0.1", f"stages={json.dumps([teach, *stages])}", *more)
        files = {s["name"]: tmp_path / "run/stages" / s["name"] / "decisions.jsonl" for s in summary[1:]}
        return summary, {name: {row["kind"]: row for row in read_lines(path)} for name, path in files.items()}

    return run


def rpr(**keys):
    critic = {"cold_start": True, "warmup_steps": 0, "calibration_steps": 0}
    return {"kind": "rpr", "steps": 2, "tasks_per_step": 3, "gamma": 0.9, "actor_lr": 1e-6, "critic": critic} | keys


def test_a_ruinous_stage_is_rolled_back_with_its_critic_and_the_run_goes_on(steer, tmp_path):
    carried = {"critic": {"calibration_steps": 0}}
    diverging = {"kind": "sft", "data": str(tmp_path / "go.jsonl"), "lr": 1e30, "batch_size": 1}
    stages, decisions = steer([rpr(), rpr(actor_lr=10, **carried), diverging, rpr(**carried)], "steer=true")
    assert [stage["rolled_back"] for stage in stages] == [False, False, False, True, True, False]
    assert (stages[3]["actor"], stages[3]["critic"]) == ("stages/rpr-1/actor", "stages/rpr-1/critic")
    numbers = decisions["rpr-2"]["rollback"]["numbers"]
    assert (numbers["before"], numbers["after"], numbers["p_worse"]) == (1, 0, pytest.approx(1 / 256))
    assert "SFT diverged" in decisions["sft-2"]["stop"]["text"]
    rows = [row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["stage"] == "rpr-3"]
    assert (rows[0]["logprob_gap"] < 1e-3, rows[-1]["validation/pass_rate"]) == (True, 1)
    episode = read_lines(tmp_path / "run/stages/rpr-3/episodes.jsonl")[0]
    assert (len(episode["values"]), type(episode["reward"])) == (len(episode["turns"]), float)


def test_rpr_stops_when_it_stops_gaining_and_ends_on_its_best_checkpoint(steer, tmp_path, monkeypatch):
    def ruinous_from_the_second_step(stage, step, *arguments, original=RprStage.step, **options):
        stage._ppo.actor._optimizer.param_groups[0]["lr"] = 10 if step else 1e-6
        return original(stage, step, *arguments, **options)

    monkeypatch.setattr(RprStage, "step", ruinous_from_the_second_step)
    stages, decisions = steer(
        [rpr(steps=9)], "steer={validate_every: 1, patience: 3}", "checkpoints={every_s: 0, keep: 1}"
    )
    assert decisions["rpr-1"]["stop"]["numbers"]["step"] == 3
    assert decisions["rpr-1"]["best"]["numbers"] == {"step 1": 1, "step 2": 0, "step 3": 0}
    assert (stages[-1]["rolled_back"], stages[-1]["eval"]["splits"]["validation"]["pass_rate"]) == (False, 1)

    (tmp_path / "run").rename(tmp_path / "steered")
    steer([rpr(steps=1)], "steer=true")
    for model in ("actor/model", "critic/model", "critic/head"):
        files = (tmp_path / run / f"stages/rpr-1/{model}.safetensors" for run in ("steered", "run"))
        assert len(set(map(digest_file, files))) == 1


def test_a_run_chooses_stages_until_its_budget_is_spent_and_goes_on_with_more(steer, tmp_path):
    menu = [rpr(steps=3, temperature=3), {"kind": "rsr", "discovery": {"attempts": 2, "scaffolds": "plain"}}]
    stages, decisions = steer(menu, "steer={max_episodes: 18}")
    assert [stage["name"] for stage in stages] == ["base", "sft-1", "rpr-1", "rsr-1", "rpr-2"]
    assert "rpr has stopped gaining" in decisions["rsr-1"]["start"]["text"]
    assert "no room" in decisions["rpr-2"]["stop"]["text"]
    assert sum(stage["episodes"] for stage in stages) == 17
    assert "budget" in json.loads((tmp_path / "run/summary.json").read_text())["ended"]["text"]
    assert not json.loads((tmp_path / "run/stages/rpr-2/stage.json").read_text())["config"]["critic"]["cold_start"]
    assert steer(menu, "steer={max_episodes: 18}")[0] == stages
    assert len(steer(menu, "steer={max_episodes: 20}")[0]) == len(stages) + 1


def test_steering_needs_validation_tasks(train, easy_recipe):
    with pytest.raises(UserError, match=r"steer: .* set tasks\.validation_share"):
        train(easy_recipe, "steer=true")
    assert not Path(easy_recipe).with_name("run").exists()


@pytest.mark.integration
@pytest.mark.slow
def test_one_run_has_rebuilt_evolved_and_rigged_tasks_and_chooses_among_all_its_stages(
    train, cli, easy_recipe, tmp_path
):
    train(easy_recipe)
    made = cli("tasks", "reconstruct", tmp_path / "run/stages/rpr-1/episodes.atif.jsonl", "--out", tmp_path / "rebuilt")
    assert any(tmp_path.glob("rebuilt/*/task.toml")), made.stderr
    easy = json.loads(Path(easy_recipe).read_text())
    keys = [f"model={json.dumps(easy['model'])}", f"rollout={json.dumps(easy['rollout'])}", "wandb.mode=disabled"]
    keys += [
        f"tasks.path=[builtin, {tmp_path / 'rebuilt'}]",
        "tasks.builtin={train: 4, validation: 2, test: 2, unseen_phrasing: 0, unseen_family: 0}",
    ]
    keys += [
        "stages.0.discovery.attempts=10",
        "stages.1.steps=2",
        "stages.1.tasks_per_step=5",
        "stages.1.critic.layers=1",
    ]
    keys += [
        "stages.1.reward=scripted:effort",
        "stages.2.which=all",
        "stages.3.max_tasks=2",
        "rig={rollouts: 2, rounds: 1}",
    ]
    stages = train("everything", *keys, "steer={max_episodes: 260}", f"run.dir={tmp_path / 'all'}")
    assert {stage["kind"] for stage in stages} == {"base", "rsr", "rpr", "evolve", "rig"}
    played = {row["task"] for path in tmp_path.glob("all/stages/rpr-*/episodes.jsonl") for row in read_lines(path)}
    assert played & {path.parent.name for path in tmp_path.glob("rebuilt/*/task.toml")}


def test_a_run_is_given_a_budget_midway_ends_when_ruined_and_goes_on_when_mended(steer, tmp_path, monkeypatch, caplog):
    def crash(stage, step, *arguments, original=RprStage.step, **options):
        return 1 / 0 if step else original(stage, step, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RprStage, "step", crash)
        steer([rpr(actor_lr=40)], "steer=true", "checkpoints.every_s=0")
    with caplog.at_level("INFO"):
        stages, _ = steer([rpr(actor_lr=40)], "steer={max_episodes: 24}")
    assert "rpr-1 goes on from its checkpoint" in caplog.text
    assert [stage["rolled_back"] for stage in stages[2:]] == [True] * 3
    assert json.loads((tmp_path / "run/stages/rpr-3/stage.json").read_text())["config"]["actor_lr"] == 10
    stages, _ = steer([rpr()], "steer={max_episodes: 24}")
    assert [stage["rolled_back"] for stage in stages[5:]] == [False]
