import json
from dataclasses import replace
from itertools import count

import pytest

from scripted import proposing, read_lines, scripted_author, solving, trajectory, writing
from stages import EXIT, SOLVE, context_of, run
from termrise.configs.schema import Recipe
from termrise.envs.gate.admission import admit
from termrise.envs.logs.content import Unusable
from termrise.envs.logs.rows import Row
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.pool.pool import Pool
from termrise.envs.progress import no_progress
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.rejection import reject
from termrise.envs.tasks.task import Wrapping
from termrise.envs.tasks.write import write_task
from termrise.training.data.splits import overlaps
from termrise.training.evaluation.evaluate import eval_job

RPR = {
    "kind": "rpr",
    "advantage": "grpo",
    "steps": 2,
    "tasks_per_step": 1,
    "rollouts_per_task": 2,
    "max_logprob_gap": 99,
}


def under(task, *names):
    return replace(task, wrappers=tuple(Wrapping(name, 1.0) for name in names))


def test_a_mastered_lineage_has_its_next_generation_ready_for_the_next_step(make_context, tmp_path):
    task = read_task(write_task(next(generate(1, 0, None, ["delete-file"])), tmp_path))
    solve = f"```bash\n{task.steps[0].solution.shell_text.splitlines()[-1]}\n```<|im_end|>"
    keys = {"pool": {"scheduler": "lineage", "evolve_ahead": True, "block": 2}, "run": {"deterministic": True}}
    _, rows = run(make_context(RPR, lambda text: EXIT if "\nrm " in text else solve, tasks=[task], **keys))
    names = ("pass_rate", "pool/generation", "pool/advances", "pool/tasks")
    assert [[row[name] for name in names] for row in rows] == [[1, 0, 1, 2], [0, 1, 1, 2]]


def test_a_wrapper_that_raises_leaves_the_pool_and_the_run_goes_on(make_context, make_task, caplog):
    context = make_context(RPR, tasks=[under(make_task(), "scripted:Raises")])
    _, rows = run(context)
    assert [(row["errors"], row["error_retries"], row["pass_rate"]) for row in rows] == [(2, 0, 0), (0, 0, 1)]
    assert "the wrapper scripted:Raises failed" in read_lines(context.folder / "episodes.jsonl")[0]["verdict"]["reason"]


def test_the_guard_sends_the_agent_back_and_a_chain_shares_its_turns(play, make_task):
    episode, _ = play([EXIT, SOLVE, EXIT], under(make_task(), "claim-guard"))
    assert (episode.trajectory.turns[0].observation, episode.trajectory.verdict.outcome) == (
        "The task is not complete yet. Go on.",
        "pass",
    )
    chain = replace(make_task(), wrappers=(Wrapping("chain", options={"then": "task"}),))
    assert [play([SOLVE, EXIT] * 2, chain, max_turns=turns)[0].trajectory.verdict.outcome for turns in (2, 4)] == [
        "fail",
        "pass",
    ]


def test_what_used_the_reference_never_becomes_rsr_data_and_evaluation_is_bare(make_context, make_task, play):
    task = under(make_task(), "reference-hint")
    rsr = {"kind": "rsr", "discovery": {"attempts": 1, "scaffolds": "plain"}}
    context = make_context(rsr, tasks=[task])
    assert any(row.get("sft_episodes") for row in run(context)[1])
    assert "Hint" not in (context.folder / "episodes.jsonl").read_text()
    episode, _ = play([SOLVE, EXIT], task)
    assert "Hint" in episode.trajectory.instruction
    with pytest.raises(Unusable, match="reference"):
        Row("row", episode.atif("model")).log()
    assert eval_job(task, Recipe(model={"name": "none"})).task.wrappers == ()


def test_admission_reports_overlap_and_drops_unfit_wrappers(make_task, tmp_path):
    text = "Write done to out.txt, taking care that nothing else in the folder is touched or moved."
    held, twin = (make_task({"instruction.md": f"{text} {name}"}, name=name) for name in ("held", "twin"))
    linked = replace(make_task(name="linked"), wrappers=(Wrapping("chain", options={"then": "held"}),))
    train = [twin, linked, bad := under(make_task(name="bad"), "hnit")]
    assert list(overlaps(train, [held], 13, train)) == ["twin", "linked"]
    assert admit([bad], [], Recipe(model={"name": "none"}), no_progress, generated={"bad"}) == [bad.bare]


def test_the_rig_stage_reuses_the_rollouts_of_training(make_context, tmp_path):
    turns = count()

    def reply(text):
        if "echo done" not in text:
            return SOLVE
        return SOLVE if text.count("echo done") == 1 and "unavailable" in text and next(turns) % 2 else EXIT

    (tmp_path / "rpr-1").mkdir()
    run(trained := make_context(RPR, reply, folder=tmp_path / "rpr-1"))
    context = make_context({"kind": "rig"}, reply, rig={"rollouts": 4, "wrappers": "fails-first"})
    context = context_of(context.recipe, tmp_path, context.hardware, context.rollouts, trained.pool)
    context = replace(context, earlier=[trained.folder])
    row = run(context)[1][-1]
    assert (row["accepted"], row["rollouts_reused"], row["rollouts"]) == (1, 4, 2 + 8)
    assert [str(wrapping) for wrapping in context.pool.draw(1, 0)[0].wrappers] == ["fails-first 0.5"]


def test_an_evolve_stage_is_not_evaluated_again_and_its_children_survive_a_restart(train, easy_recipe, tmp_path):
    tasks = "tasks={builtin: {train: 2, test: 1, unseen_phrasing: 0, unseen_family: 0}}"
    train(easy_recipe, tasks, "stages=[{kind: evolve, max_tasks: 1}]")
    stages = train(easy_recipe, tasks, "stages=[{kind: evolve, max_tasks: 1}, {kind: evolve}]")
    assert [(stage["evaluated"], stage["eval"]["n"]) for stage in stages] == [(True, 1), (False, 1), (False, 1)]
    pool = json.loads((tmp_path / "run" / stages[-1]["pool"]).read_text())
    assert sorted(row[pool["columns"].index("generation")] for row in pool["tasks"]) == [0, 0, 1, 1, 2]


def test_tasks_that_need_an_author_do_not_take_an_evolve_stages_places(make_context, make_task, tmp_path):
    own = read_task(write_task(next(generate(1, 0, None, ["delete-file"])), tmp_path / "own"))
    others = [make_task(name=f"other-{number}") for number in range(8)]
    context = make_context({"kind": "evolve", "max_tasks": 1}, tasks=[*others, own])
    row = run(context)[1][-1]
    assert (row["parents"], row["children"]) == (1, 1)


@pytest.mark.slow
def test_a_run_trains_on_evolved_and_rebuilt_tasks_with_their_roots(cli, train, easy_recipe, tmp_path):
    """The protocol writes `done` to out.txt whatever the model says, so roots pass and children fail."""
    log = trajectory("Write done to out.txt.", ("ls", "keep.md"), "echo done > out.txt")
    (tmp_path / "own.json").write_text(json.dumps(to_atif(log, "m")))
    cli("tasks", "reconstruct", tmp_path / "own.json", "--out", rebuilt := tmp_path / "rebuilt")
    work = "echo done > out.txt; gzip -k out.txt"

    def modify(question):
        asked = question.partition('instruction.md">\n')[2].partition("\n")[0]
        check = '[ "$(gzip -dc /app/out.txt.gz)" = done ]'
        if "describe.sh" in question:
            old, new = "mkdir -p /logs", f"{check}\nrecord $? packed\nmkdir -p /logs"
        else:
            old, new = "&& r=1", f"&& {check} && r=1"
        reply = writing({"instruction.md": f"{asked} Keep a gzipped copy as out.txt.gz.", "solution/solve.sh": work})
        return reply | {"edits": [*reply["edits"], {"path": "tests/test.sh", "old": old, "content": new}]}

    longer = proposing(("a file", "act"), ("the result", "pack it"))
    server, _ = scripted_author(Propose=[longer], Modify=[modify], Solve=[solving(work)])
    with server as url:
        options = ["--out", evolved := tmp_path / "evolved", "--author", url, "--set", "evolve.directions=length"]
        assert cli("tasks", "evolve", rebuilt, tmp_path / "tasks/a", *options).returncode == 0
    tasks = {"path": list(map(str, (tmp_path / "tasks/a", rebuilt, evolved))), "test_path": str(tmp_path / "tasks/b")}
    rpr = RPR | {"tasks_per_step": 2}
    keys = {"tasks": tasks | {"overlap_words": None}, "pool": {"scheduler": "lineage", "block": 2}, "stages": [rpr]}
    train(easy_recipe, *(f"{key}={json.dumps(value)}" for key, value in keys.items()))
    steps = [row for row in read_lines(tmp_path / "run/metrics.jsonl") if "pool/generation" in row]
    assert [(row["pool/generation"], row["pass_rate"], row["pool/tasks"]) for row in steps] == [(0, 1, 4), (1, 0, 4)]


def test_a_rejected_child_leaves_a_restored_pool_and_its_lineage_grows_no_further(make_task, tmp_path):
    root = make_task(name="root")
    child = make_task({"task.toml": '[metadata]\nlineage = "root"\ngeneration = 1\nparent = "root"\n'}, name="child")
    (pool := Pool([root], {})).add([(child, 1)])
    pool.save(tmp_path / "pool.json")
    reject(child, [], "It is unfair.")
    (restored := Pool([root], {})).restore(tmp_path / "pool.json")
    assert (pool.leaves(), list(restored.entries), restored.leaves()) == (["child"], ["root"], [])
