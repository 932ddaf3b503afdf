"""References, guided starts, refills, and the losses beside PPO's."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from scripted import episode, fence, read_lines, with_template
from stages import EXIT, SOLVE, changed, run
from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.configs.schema import RolloutConfig
from termrise.configs.stages import RprConfig
from termrise.envs.storage import append_records
from termrise.envs.trajectory import Verdict
from termrise.launch.report.files import RunFiles
from termrise.launch.report.learning import describe_learning
from termrise.training.algorithms.advantages import gae
from termrise.training.algorithms.batch import Batch
from termrise.training.algorithms.update import update_actor, update_critic
from termrise.training.models.actor import Actor, check_teacher, load_teacher
from termrise.training.models.critic import Critic
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import FORCED, Episode
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.protocols.choice import make_protocol
from termrise.training.rollout.template import ChatTemplate
from termrise.training.stages.rpr.guidance import Guidance
from termrise.training.stages.solutions import as_replies, first_share, steps_of_reference
from tiny_models import save_tiny

STAGE = {"kind": "rpr", "tasks_per_step": 2, "rollouts_per_task": 2, "advantage": "grpo", "max_logprob_gap": 99}
REFERENCES = {"references": True, "share": 0.5, "step": 0.5}
STEPS = ["mkdir -p a", "echo done > a/x", "cp a/x out.txt"]


def solved_by(script):
    return {"solution/solve.sh": script}


@pytest.mark.parametrize(
    ("files", "steps"),
    [
        (
            solved_by("#!/bin/bash\r\nset -euo pipefail\r\n# Why\r\ncd /app\r\nls; pwd\r\nexit 0\r\n"),
            ["cd /app", "ls", "pwd"],
        ),
        (solved_by("cat > a <<'E'\nset -e\nE\nbash a\n"), ["cat > a <<'E'\nset -e\nE", "bash a"]),
        (solved_by("if then fi (\n"), []),
        (solved_by('cd "$(dirname "$0")"; ls'), []),
        (solved_by("python3 /solution/a.py") | {"solution/a.py": "print(1)"}, []),
    ],
)
def test_a_reference_is_split_into_what_an_agent_could_type(make_task, files, steps):
    assert steps_of_reference(make_task(files)) == steps


@pytest.mark.parametrize(
    ("keys", "turns"),
    [
        ({}, 4),
        ({"one_line": True, "max_turns": 3}, 3),
        ({"protocol": "tools", "thinking": "off"}, 4),
        ({"max_turns": 1}, 1),
    ],
)
def test_a_whole_solution_is_forced_in_each_protocol_without_the_sampler(play, tokenizer, keys, turns):
    tokenizer = with_template(tokenizer, "qwen3") if "protocol" in keys else tokenizer
    config = RolloutConfig(**keys)
    work, claims = as_replies(STEPS, make_protocol(config), ChatTemplate(tokenizer, config))
    played, sampler = play([], tokenizer=tokenizer, sampling=Sampling(1.0, forced=work + claims), **keys)
    assert (played.trajectory.verdict.success, len(played.trajectory.turns), sampler.requests) == (True, turns, [])
    assert [tuple(span.ids) for span in played.replies] == [*work, *claims][:turns]


def test_what_a_protocol_cannot_say_guides_nothing(tokenizer):
    for steps, keys in ((["cat <<E\na\nE"], {"one_line": True}), (["echo " + "word " * 30], {"max_reply_tokens": 20})):
        config = RolloutConfig(**keys)
        assert as_replies(steps, make_protocol(config), ChatTemplate(tokenizer, config)) == ((), ())


def test_the_policy_goes_on_from_the_middle_of_a_command(play, tokenizer):
    start = tuple(tokenizer.encode("```bash\necho done"))
    played, sampler = play([" > out.txt\n```<|im_end|>", EXIT], sampling=Sampling(1.0, forced=(start,)))
    stored = Episode.from_record(json.loads(json.dumps(played.record())))
    assert (played.trajectory.verdict.success, tuple(sampler.requests[0].ids[-len(start) :])) == (True, start)
    assert [set(span.versions) for span in stored.replies] == [{FORCED}, {0}, {0}]
    assert first_share(((1, 2, 3), (4, 5, 6, 7, 8)), 0.5) == ((1, 2, 3), (4,))


def rest_of_solution(context):
    """A policy that can finish the solution once it is begun, and never begins it."""
    begun = context.rpartition("assistant\n")[2]
    return SOLVE.removeprefix(begun) if begun else EXIT


def test_a_stage_trains_on_forced_tokens_and_never_counts_their_passes_as_the_policys(make_context, make_task):
    stage = STAGE | {"steps": 3, "guidance": REFERENCES, "actor_lr": 1e-3}
    context = make_context(stage, rest_of_solution, tasks=[make_task(solved_by("echo done > out.txt"))])
    rows = run(context)[1]
    episodes = read_lines(context.folder / "episodes.jsonl")
    # The unguided attempts go on failing, which gives help back as fast as the guided passes take it away.
    assert (rows[0]["episodes"], rows[0]["guidance/episodes"], rows[0]["pass_rate"]) == (3, 1, 0)
    assert [row["guidance/help"] for row in rows] == [0.5, 0.5, 0.5]
    assert {(each["scaffold"], each["privileged"], each["verdict"]["outcome"]) for each in episodes} == {
        ("plain", False, "fail"),
        ("guided-start", True, "pass"),
    }
    assert rows[2]["guidance/forced_logprob"] > rows[1]["guidance/forced_logprob"]
    assert context.pool.recent(context.pool.families[0]) == (0, 6)
    assert context.recipe.stages[0].teachers(None) == ["the training tasks' reference solutions"]


def guided_steps(context, steps):
    """The guidance after so many steps of only its own jobs, with a resume before each."""
    state, kept = None, []
    for step in range(steps):
        guidance = Guidance(context.recipe.stages[0], context)
        if state:
            guidance.load_state_dict(json.loads(state))
        guidance.choose(step)
        kept.append(len(guidance.learn(step, context.collector.play(list(guidance.jobs(step))))))
        state = json.dumps(guidance.state_dict())
    return guidance, kept


@pytest.mark.parametrize(
    ("script", "replies", "kept", "expected"),
    [
        ("echo done > out.txt", rest_of_solution, [1, 2, 0], {"help": 0, "withdrawn": 1}),
        ("echo done > out.txt", lambda _: "\n```<|im_end|>", [1, 2, 1], {"help": 0.5, "tasks": 1}),
        ("echo wrong > out.txt", None, [0, 0, 0], {"without_solution": 1}),
        ("if then fi (", None, [0, 0, 0], {"without_solution": 1}),
    ],
)
def test_help_follows_the_outcomes_and_a_bad_reference_is_counted(
    make_context, make_task, script, replies, kept, expected
):
    stage, task = STAGE | {"guidance": REFERENCES}, make_task(solved_by(script))
    guidance, sizes = guided_steps(make_context(stage, replies or [], tasks=[task], rollout={"max_turns": 2}), 3)
    assert (sizes, guidance.metrics().items() >= expected.items()) == (kept, True)


def test_references_guide_only_by_choice_and_only_those_that_lend(make_context, make_task):
    tasks = [replace(make_task(solved_by("echo done > out.txt")), name=f"task-{n}") for n in range(6)]

    def guided(**keys):
        context = make_context(STAGE | {"tasks_per_step": 12, "guidance": {"share": 0.5, **keys}}, tasks=tasks)
        guidance = Guidance(context.recipe.stages[0], context)
        return [guidance.choose(step) for step in range(3)], len(guidance.help)

    assert guided() == ([0] * 3, 0)
    assert guided(references=True) == ([6] * 3, 6)
    assert guided(references=True, references_per_family=2) == ([2] * 3, 2)


def test_sft_trains_on_the_references_that_pass_and_counts_the_others(make_context, make_task, caplog):
    scripts = {"good": "echo done > out.txt", "wrong": "echo wrong > out.txt", "broken": "if then fi ("}
    tasks = [make_task(solved_by(script), name) for name, script in scripts.items()]
    state, rows = run(context := make_context({"kind": "sft", "references": True}, [], tasks=tasks))
    (example,) = read_lines(context.folder / "sft.jsonl")
    taught = context.rollouts.policy.template.tokenizer.decode([label for label in example["labels"] if label >= 0])
    assert (example["task"], taught, changed(context, state)) == ("good", SOLVE + EXIT, True)
    assert (rows[0]["tasks"], rows[0]["episodes"], rows[0]["passed"], caplog.text.count("1 of 3 tasks")) == (3, 2, 1, 2)
    assert context.recipe.stages[0].teachers(None) == ["the training tasks' reference solutions"]


def test_sft_without_a_usable_reference_leaves_the_weights(make_context, make_task):
    context = make_context({"kind": "sft", "references": True}, [], tasks=[make_task(solved_by("if then fi ("))])
    assert not changed(context, run(context)[0])


def test_sft_and_guidance_borrow_from_the_same_tasks(make_context, make_task):
    tasks = [replace(make_task(solved_by("echo done > out.txt")), name=f"task-{n}") for n in range(9)]
    keys = {"references": True, "references_per_family": 2}
    run(context := make_context({"kind": "sft", **keys}, [], tasks=tasks))
    guidance = Guidance(RprConfig(guidance=keys), replace(context, name="later"))
    assert guidance.choose(0) == 2
    assert {row["task"] for row in read_lines(context.folder / "sft.jsonl")} == set(guidance.help)


def test_a_pass_of_an_earlier_stage_guides_without_its_failed_turns(make_context):
    context = make_context(STAGE | {"guidance": {"share": 0.5}}, [fence("false"), SOLVE, EXIT, *[EXIT] * 2])
    job = Job(context.pool.given[0], 0, Sampling(1.0))
    context.collector.play([job]), context.collector.play([job, job])
    guidance = Guidance(context.recipe.stages[0], replace(context, earlier=[context.folder]))
    guidance.choose(0)
    (played,) = context.collector.play(list(guidance.jobs(0)))
    assert (played.trajectory.commands, played.trajectory.privileged) == (["echo done > out.txt"], False)


def test_a_group_without_contrast_is_refilled(make_context):
    first_replies = iter([EXIT, EXIT, EXIT, SOLVE])
    stage = STAGE | {"steps": 1, "tasks_per_step": 1, "refills": 3}
    _, (row,) = run(make_context(stage, lambda text: EXIT if "echo done" in text else next(first_replies)))
    assert (row["episodes"], row["pass_rate"], row["actor/skipped_steps"]) == (4, 0.25, 0)


def batch_of(actor, *episodes):
    batch = Batch(episodes, Packer(64, torch.device("cpu")), [0.0] * len(episodes))
    batch.sampler_logprobs = logprobs(actor, batch) * batch.sampled
    return batch


def logprobs(actor, batch):
    return batch.predict(lambda pack: actor(pack)[0])


def learner(model, cpu, lr=0.0):
    return Learner(model, cpu, [{"params": model.parameters(), "lr": lr}], 0.0, 1e9)


def half_forced(outcome="fail"):
    played = episode([5, 6], [30, 31, 32, 33])
    played.replies[0].versions[:2] = FORCED
    return replace(played, trajectory=replace(played.trajectory, verdict=Verdict(outcome)))


@pytest.mark.parametrize("outcome", ["pass", "fail"])
def test_forced_tokens_get_only_a_likelihood_term_and_passes_get_one_too(tiny, cpu, outcome):
    actor, config = Actor(tiny, cpu), RprConfig(guidance={"weight": 0.5}, success_weight=0.1)
    before = logprobs(actor, batch := batch_of(actor, half_forced(outcome)))
    result = update_actor(learner(actor, cpu), batch, torch.tensor([9.0, 9, 1, 1]), None, config)
    expected = -0.5 * before[:2].sum() - 2 - 0.1 * before[2:].sum() * (outcome == "pass")
    assert result.update.loss == pytest.approx(float(expected) / 4, rel=1e-4)


def test_the_critic_learns_nothing_from_forced_tokens_and_can_have_its_own_lambda(tiny, cpu):
    critic, batch = Critic.start(tiny, 1, cpu, load_recipe("smoke").model), batch_of(Actor(tiny, cpu), half_forced())
    values = batch.predict(critic)
    update = update_critic(learner(critic, cpu), batch, values, values + torch.tensor([9, 9, 1, 1]), RprConfig().critic)
    assert update.loss == pytest.approx(0.5)
    batch = Batch([episode([1], [2], [3], [4])], Packer(0, cpu.device), [1.0])
    estimate = gae(batch, values=torch.tensor([0.25, 0.5]), config=RprConfig(gae_lambda=0.5, critic={"gae_lambda": 1}))
    assert (estimate.advantages.tolist(), estimate.targets.tolist()) == ([0.5, 0.5], [1, 1])


@pytest.mark.parametrize(("keys", "loss"), [({}, 1.0), ({"negative_weight": 0.25}, -0.5)])
def test_only_negative_advantages_are_weighted(tiny, cpu, keys, loss):
    batch = batch_of(actor := Actor(tiny, cpu), episode([5], [6, 7]))
    batch.sampler_logprobs = logprobs(actor, batch)
    result = update_actor(learner(actor, cpu), batch, torch.tensor([2.0, -4.0]), None, RprConfig(**keys))
    assert result.update.loss == pytest.approx(loss, rel=1e-4)


def test_each_epoch_is_another_update(tiny, cpu):
    trained = learner(actor := Actor(tiny, cpu), cpu, 1e-2)
    config = RprConfig(epochs=3, ratio_max=1.01)
    assert update_actor(trained, batch_of(actor, episode([5], [6, 7])), torch.ones(2), None, config).clip_fraction == 1


def test_distillation_moves_each_token_towards_the_teacher(tiny, tokenizer, cpu, tmp_path):
    actor, teacher = Actor(tiny, cpu), Actor(load_teacher(save_tiny("qwen3", tmp_path, tokenizer, seed=1), cpu), cpu)
    episodes = [episode([5, 6], [token]) for token in range(30, 50)]
    wanted, trained = logprobs(teacher, batch_of(actor, *episodes)), learner(actor, cpu, 3e-3)
    gaps = []
    for _ in range(20):
        batch = batch_of(actor, *episodes)
        gaps.append(float((batch.sampler_logprobs - wanted).abs().mean()))
        update_actor(trained, batch, torch.zeros(20), None, RprConfig(distillation={"teacher": "x"}), wanted)
    assert gaps[-1] < gaps[0] / 2


def test_a_stage_distils_from_a_teacher_of_another_architecture(make_context, tokenizer, tmp_path):
    teacher = save_tiny("gemma2", tmp_path / "teacher", tokenizer)
    _, (row,) = run(make_context(STAGE | {"steps": 1, "distillation": {"teacher": teacher}}))
    assert (np.isfinite(row["teacher_kl"]), row["pass_rate"], row["actor/grad_norm"] > 0) == (True, 1, True)


def test_a_teacher_with_another_tokenizer_is_refused(tiny_folder, tokenizer, tmp_path):
    check_teacher(str(tiny_folder), str(tiny_folder), "key")
    other = save_tiny("llama", tmp_path, tokenizer.train_new_from_iterator(["some other words"], 300))
    for teacher, message in ((other, "key: .* has another tokenizer"), (str(tmp_path / "none"), "^key: ")):
        with pytest.raises(UserError, match=message):
            check_teacher(teacher, str(tiny_folder), "key")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["stages.1.guidance.passes=false"], "nothing could guide"),
        (["stages.1.guidance.references_per_family=3"], "set references to true"),
        (["stages.1.guidance.share=0.01"], "no task would be guided"),
        (["stages=[{kind: sft}]"], "there is nothing to train on"),
        (["stages=[{kind: sft, data: a, references_per_family: 3}]"], "set references to true"),
        (["stages=[{kind: sft, references: true}]", "rollout.harness=codex"], "only termrise's own loop can play"),
        (["stages.0.discovery.openings=true"], "set retries to 1"),
        (["stages.1.refills=1", "stages.1.rollouts_per_task=1"], "refills compares"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load_recipe("smoke", keys)


def test_the_report_tells_the_families_apart(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    (folder := tmp_path / "stages/rpr-1").mkdir(parents=True)
    passes = [{"easy": 2, "new": int(step > 9), "lost": int(step < 3)} for step in range(32)]
    common = {"attempts": dict.fromkeys(["easy", "new", "lost", "hard"], 2), "help": {"hard": 0.75}}
    append_records(folder / "families.jsonl", [common | {"passes": each} for each in passes])
    learning = describe_learning(RunFiles(tmp_path), ["rpr-1"])
    assert [(each["name"], each["state"], each["help"], each["cells"][-1]) for each in learning["families"]] == [
        ("hard", "never solved", 0.75, [0, 4]),
        ("lost", "no longer solved", None, [0, 4]),
        ("new", "being learned", None, [2, 4]),
        ("easy", "always solved", None, [4, 4]),
    ]
