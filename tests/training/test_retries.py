"""Retries of failed tasks, and the draw that favours what passes only sometimes."""

from collections import Counter
from dataclasses import replace

import pytest

from scripted import fence, read_lines
from stages import EXIT, run
from termrise.training.stages.curriculum import chances_of_contrast


@pytest.fixture
def with_tasks(make_context, make_task):
    """A context whose policy first passes the task `passes-N` at its Nth attempt, and always after that."""

    def make(stage, *needed, one_family=False):
        names, attempts = [f"passes-{n}" for n in needed], Counter()
        tasks = [replace(make_task({"instruction.md": n}, n), family="one" if one_family else n) for n in names]

        def reply(text):
            if "echo done" in text:
                return EXIT
            attempts[n := next(n for n in needed if f"passes-{n}<" in text)] += 1
            return fence("echo done > out.txt") if attempts[n] >= n else EXIT

        return make_context(stage, reply, tasks=tasks)

    return make


def played(context):
    return Counter(row["task"] for row in read_lines(context.folder / "episodes.jsonl"))


def test_rpr_doubles_a_group_until_it_has_a_pass_and_measures_only_first_attempts(with_tasks):
    stage = {"kind": "rpr", "steps": 1, "tasks_per_step": 3, "retries": 3, "advantage": "grpo", "max_logprob_gap": 99}
    _, (row,) = run(context := with_tasks(stage, 1, 4, 99))
    assert played(context) == {"passes-1": 1, "passes-4": 4, "passes-99": 8}
    assert (row["episodes"], row["retries/episodes"], row["retries/pass_rate"]) == (13, 10, 0.1)
    assert (row["pass_rate"], row["actor/grad_norm"] > 0) == (pytest.approx(1 / 3), True)
    assert set(read_lines(context.folder / "families.jsonl")[0]["attempts"].values()) == {1}


@pytest.mark.parametrize(("most", "kept"), [(1, ["passes-3"]), (9, ["passes-1", "passes-2", "passes-3"])])
def test_discovery_keeps_one_success_of_a_retried_task_and_prefers_the_hardest(with_tasks, most, kept):
    discovery = {"scaffolds": ["plain"], "attempts": 4, "retries": 3}
    stage = {"kind": "rsr", "discovery": discovery, "sft": {"max_per_family": most}}
    rows = run(context := with_tasks(stage, 1, 2, 3, 99, one_family=True))[1]
    assert played(context) == {"passes-1": 1, "passes-2": 2, "passes-3": 4, "passes-99": 8}
    assert sorted(row["task"] for row in read_lines(context.folder / "sft.jsonl")) == kept
    assert [(row["phase"], row["episodes"]) for row in rows[:4]] == [
        ("discovery", 4),
        ("retry", 3),
        ("retry", 4),
        ("retry", 4),
    ]


@pytest.mark.parametrize(("known", "solved"), [(["a", "b"], ["a", "b", "new"]), (["a"], ["a"])])
def test_a_retry_starts_as_the_passes_of_other_tasks_did(make_context, make_task, known, solved):
    def reply(text):
        name, begun = text.partition("Task ")[2].partition("<")[0], text.rpartition("assistant\n")[2]
        if begun:
            return fence(f"echo done > out.txt #{name}").removeprefix(begun)
        return EXIT if "echo done" in text or name == "new" else fence(f"echo done > out.txt #{name}")

    tasks = [make_task({"instruction.md": f"Task {name}"}, name) for name in (*known, "new")]
    discovery = {"scaffolds": ["plain"], "attempts": len(tasks), "retries": 1, "openings": True}
    run(context := make_context({"kind": "rsr", "discovery": discovery}, reply, tasks=tasks))
    assert sorted(row["task"] for row in read_lines(context.folder / "sft.jsonl")) == solved
    assert context.pool.latest("new")[0] == 0  # a pass with help is not the policy's own


def test_with_retries_the_draw_prefers_a_failing_family_to_a_solved_one(with_tasks):
    stage = {"kind": "rsr", "discovery": {"scaffolds": ["plain"], "attempts": 8, "retries": 3, "favour_mixed": True}}
    pool = (context := with_tasks(stage, 0, 1)).pool
    for name, outcome in [("passes-0", "pass"), ("passes-1", "fail")] * 24:
        pool.record(pool.task(name), outcome)
    assert chances_of_contrast(pool, 1, 0) == pytest.approx(dict.fromkeys(pool.families, 2 * 0.98 * 0.02))
    assert chances_of_contrast(pool, 1, 3)["passes-1"] == pytest.approx(0.98 - 0.98**8)
    run(context)
    assert played(context)["passes-1"] >= 6
