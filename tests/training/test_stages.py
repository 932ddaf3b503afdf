"""Whole stages on a tiny model, in real sandboxes. Replies are scripted, since a random model solves nothing."""

import copy
import logging

import pytest
import torch

from scripted import chat_server, read_lines
from stages import EXIT, GOOD, LEAKY, RUNBOOK, SOLVE, changed, run, solver
from termrise.configs.errors import MachineError
from termrise.envs.storage import append_records
from termrise.training.rollout.template import ChatTemplate
from termrise.training.stages.sft.examples import read_samples
from termrise.training.stages.sft.trainer import fine_tuned


def rsr(**rewrite):
    discovery = {"attempts": 3, "hints": True, "examples": True}
    return {
        "kind": "rsr",
        "discovery": discovery,
        "rewrite": {"runbooks": 1, "executions": 2, "examples": True, **rewrite},
    }


@pytest.mark.parametrize(
    ("planner", "show", "sign"), [("policy", "whole", "zebra"), ("extract", "stepwise", "echo WORD")]
)
def test_no_runbook_scaffolding_or_reference_reaches_the_sft_data(make_context, tokenizer, planner, show, sign):
    context = make_context(rsr(planner=planner, show=show))
    state, rows = run(context)
    prompts = "".join(tokenizer.decode(request.ids) for request in context.rollouts.policy.sampler.requests)
    assert sign in prompts
    assert "Hint: use echo" in prompts
    assert "# reference" not in prompts

    turns = [("system", context.rollouts.protocol.system), ("user", "Write done to out.txt.")]
    turns += [("assistant", SOLVE[:-10]), ("user", "(no output)"), ("assistant", EXIT[:-10])]
    plain = tokenizer.apply_chat_template([{"role": role, "content": text} for role, text in turns], tokenize=False)
    examples = read_lines(context.folder / "sft.jsonl")
    assert [tokenizer.decode(row["input_ids"]) for row in examples] == [plain.rstrip()] * 5
    assert {tokenizer.decode([label for label in row["labels"] if label >= 0]) for row in examples} == {SOLVE + EXIT}

    (funnel,) = (row for row in rows if row["phase"] == "funnel")
    steps = (
        "attempts",
        "successes/plain",
        "successes/state-machine",
        "successes/retry",
        "runbooks_screened",
        "executions_audited",
    )
    assert [funnel[step] for step in steps] == [3, 1, 1, 1, 2, 4]
    assert changed(context, state)


def test_a_rejected_runbook_goes_back_to_the_planner_with_the_reason(make_context):
    statuses, asked = [429, 503], []

    def respond(prompt):
        asked.append(prompt)
        if statuses:
            return statuses.pop()
        if "Write a runbook" in prompt:
            return GOOD if "too vague" in prompt else RUNBOOK.format("guess") if "hands over" in prompt else LEAKY
        return "REJECT: too vague" if "- guess" in prompt else "ACCEPT"

    with chat_server(respond) as url:
        context = make_context(rsr(planner="endpoint", judge="endpoint"), endpoint={"url": url, "model": "m"})
        _, rows = run(context)
    (funnel,) = (row for row in rows if row["phase"] == "funnel")
    assert (funnel["runbooks"], funnel["runbooks_screened"], funnel["executions_audited"]) == (6, 2, 4)
    assert sum("Can every value" in prompt for prompt in asked) == 4


@pytest.mark.parametrize("room", [2000, 10])
def test_a_thinking_policy_has_room_for_its_runbook(room, make_context, monkeypatch):
    def thinker(context):
        if "Write a runbook" not in context or "</think>" in context:
            return solver(context)
        return f"<think>{' hm' * 1500}</think>{solver(context)}"

    monkeypatch.setattr(ChatTemplate, "thinks", True)
    stage = rsr(planner="policy", max_thinking_tokens=room)
    _, rows = run(make_context(stage, thinker, rollout={"max_context_tokens": 8192}))
    assert next(row for row in rows if row["phase"] == "funnel")["runbooks_screened"] == 2


@pytest.mark.parametrize(("room", "lost"), [(2000, False), (100, True)])
def test_a_thinking_endpoint_gets_room_and_a_cut_reply_is_named(room, lost, make_context, caplog):
    def respond(request):
        return GOOD if request["max_tokens"] > 1500 else {"reasoning_content": "hm", "finish_reason": "length"}

    with chat_server(respond, whole=True) as url, caplog.at_level(logging.WARNING):
        stage = rsr(planner="endpoint", max_thinking_tokens=room)
        _, rows = run(make_context(stage, endpoint={"url": url, "model": "m"}))
    funnel = next(row for row in rows if row["phase"] == "funnel")
    assert (funnel["runbooks_screened"], "because a reply was cut off" in caplog.text) == (0 if lost else 2, lost)


def test_an_unclear_judge_rejects(make_context, caplog):
    stage = rsr(planner="extract", judge="endpoint")
    stage["discovery"]["scaffolds"] = ["retry"]
    with chat_server(lambda _: "Hard to say.") as url, caplog.at_level(logging.WARNING):
        context = make_context(stage, endpoint={"url": url, "model": "m"})
        state, _ = run(context)
    assert "none of 3 successes survived" in caplog.text
    assert not changed(context, state)


def test_an_endpoint_that_refuses_is_named(make_context):
    with chat_server(lambda _: 401) as url, pytest.raises(MachineError, match="HTTP 401; check endpoint"):
        run(make_context(rsr(planner="endpoint"), endpoint={"url": url, "model": "m"}))


def test_rsr_without_a_success_says_so_and_leaves_the_weights_alone(make_context, caplog):
    context = make_context(rsr(), lambda _: EXIT, rollout={"max_turns": 2})
    state, _ = run(context)
    assert "found no success in 3 attempts. Try" in caplog.text
    assert not changed(context, state)


def test_sft_cuts_nothing_and_has_the_plain_loss(make_context, tiny):
    tiny.config.attention_dropout = 0.0
    for layer in tiny.model.layers:
        layer.self_attn.attention_dropout = 0.0
    long, short = [*range(3, 1503)], [3, 4, 9, 9, 9]
    rows = [{"input_ids": ids, "labels": [-100] * (len(ids) - n) + ids[-n:]} for ids, n in ((long, 1), (short, 3))]
    losses = [copy.deepcopy(tiny)(**{k: torch.tensor([v]) for k, v in row.items()}).loss.item() for row in rows]
    context = make_context(rsr())
    append_records(context.folder / "sft.jsonl", rows)
    samples = read_samples(context.folder / "sft.jsonl")
    with fine_tuned(tiny, samples, context.recipe.stages[0].sft, context):
        (row,) = read_lines(context.folder / "metrics.jsonl")
    assert row["loss"] == pytest.approx((losses[0] + 3 * losses[1]) / 4, abs=1e-3)


def test_a_large_logprob_gap_stops_the_run_with_its_cause(make_context):
    stage = {"kind": "rpr", "steps": 1, "tasks_per_step": 1, "rollouts_per_task": 2, "advantage": "grpo"}
    with pytest.raises(MachineError, match=r"log-probs differ by .* likely cause"):
        run(make_context(stage))


def test_grpo_trains_without_a_critic(make_context):
    first_replies = iter([SOLVE, EXIT])
    stage = {"kind": "rpr", "steps": 1, "tasks_per_step": 1, "rollouts_per_task": 2, "advantage": "grpo"}
    stage |= {"max_logprob_gap": 99, "kl_coef": 0.1, "actor_lr": 1e-3}
    context = make_context(stage, lambda text: EXIT if "echo done" in text else next(first_replies))
    state, (row,) = run(context)
    assert (state.critic, row["pass_rate"], row["false_completions"], row["kl"]) == (None, 0.5, 0.5, 0)
    assert changed(context, state)


def test_the_actor_is_frozen_while_the_critic_warms_up_and_recalibrates(make_context):
    critic = {"cold_start": True, "warmup_steps": 2, "calibration_steps": 1}
    context = make_context({"kind": "rpr", "steps": 2, "tasks_per_step": 2, "max_logprob_gap": 99, "critic": critic})
    state, rows = run(context)
    assert [(row["phase"], "actor/loss" in row) for row in rows] == [
        *[("warmup", False)] * 2,
        ("calibration", False),
        ("ppo", True),
    ]
    assert [row["explained_variance"] for row in rows] == [None] * 4
    assert context.rollouts.policy.sampler.version == 1
    assert str(state.critic) != state.actor


@pytest.mark.parametrize(("scaffolds", "warned"), [(["plain"], True), (["plain", "state-machine"], False)])
def test_hints_that_no_scaffold_shows_are_warned_of(make_context, caplog, scaffolds, warned):
    discovery = {"attempts": 2, "hints": True, "scaffolds": scaffolds}
    run(make_context({"kind": "rsr", "discovery": discovery, "rewrite": {"enabled": False}}))
    assert ("shows no hints" in caplog.text) is warned
