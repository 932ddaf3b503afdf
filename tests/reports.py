"""A small run directory with every part that a report shows, and a way to read a report's data back."""

import json
import re
from dataclasses import asdict, replace

from termrise.envs.pool.scheduler import Entry
from termrise.envs.storage import append_records, write_record
from termrise.envs.synthesis.evolve.evolver import EvolutionResult
from termrise.envs.synthesis.records import Try
from termrise.envs.trajectory import Check, Trajectory, Turn, Verdict
from termrise.training.evaluation.intervals import paired_difference, wilson

MARKUP = '</script><img src=x onerror="window.broken=1"><!--<script>{{ 7 * 7 }}'
FAMILIES = ("constructor", MARKUP)
TASKS = ("gained", "also gained", "lost", MARKUP)


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])


def episode(task, outcome, family=FAMILIES[0], output="ok", turns=2, **more):
    steps = (Turn("```bash\ncat notes\n```", ("cat notes",), output),) * (turns - 1) + (Turn("exit", claim=True),)
    verdict = Verdict(outcome, 3 if outcome == "pass" else 1, 3, f"the verifier's word on {task}")
    verdict = replace(
        verdict, checks=(Check("test_file", True), Check(MARKUP, outcome == "pass")), output=f"E {MARKUP}"
    )
    verdict = replace(verdict, tampered=task == "lost" and outcome == "fail")
    trajectory = Trajectory(task, family, f"Do {task}.", "plain", steps, "claimed", verdict)
    return {**asdict(trajectory), "retries": 0, "segments": [[{"kind": "prompt", "ids": [1, 2]}]], **more}


def rate(passed):
    return {"pass_rate": sum(passed) / len(passed), "n": len(passed), "ci95": wilson(sum(passed), len(passed))}


def write_run(path, final=(1, 1, 0, 1)):
    """The base model passes only the task `lost`. `final` is what rpr-1 passes; rsr-1 is rolled back."""
    write_record(path / "run.json", {"id": "abc", "recipe": {"model": {"name": MARKUP}, "run": {"seed": 7}}})
    base, stages = (0, 0, 1, 0), []
    for name, passed in (("base", base), ("rpr-1", final)):
        rows = [
            episode(task, "pass" if ok else "fail", FAMILIES[n // 2], f"seen by {name}: {MARKUP}", split="test")
            for n, (task, ok) in enumerate(zip(TASKS, passed, strict=True))
        ]
        append_records(path / f"stages/{name}/eval.jsonl", rows)
        write_record(path / f"stages/{name}/passed.json", {"passed": dict(zip(TASKS, map(bool, passed), strict=True))})
        families = {FAMILIES[0]: rate(passed[:2]), FAMILIES[1]: rate(passed[2:])}
        result = {**rate(passed), "splits": {"test": {**rate(passed), "families": families}}}
        gains = dict.fromkeys(("vs_base", "vs_previous"), paired_difference(base, passed)) if stages else {}
        result |= {"suites": {MARKUP: rate(passed[:2]) | gains, "other": rate(passed[2:])}, "limits": {"network": 1}}
        stages.append(
            {
                "name": name,
                "kind": name[:3],
                "seconds": 60,
                "episodes": 2,
                "evaluated": True,
                "rolled_back": False,
                "eval": result | gains,
            }
        )
    stages.append({**stages[-1], "name": "rsr-1", "evaluated": False, "rolled_back": True})
    stages[-1]["pool"] = "stages/rsr-1/pool.json"
    ended = {"kind": "end", "text": "The budget is spent.", "numbers": {"minutes": 3}}
    write_record(path / "summary.json", {"stages": stages, "ended": ended})
    ppo = [{"stage": "rpr-1", "phase": "ppo", "reward": n / 4, "kl": None, "seconds/actor": 2} for n in (1, 2, 3)]
    others = [
        {"stage": "rpr-1", "phase": "eval", "seconds/rollout": 5},
        {"stage": "rsr-1", "phase": "funnel", "attempts": 40, "successes": 9, f"successes/{MARKUP}": 9},
    ]
    append_records(path / "metrics.jsonl", ({"step": n, **row} for n, row in enumerate(ppo + others)))
    played = [episode("valued", "pass", step=0, reward=1.0, values=[0.25, 0.75]), episode("broke", "error", step=0)]
    append_records(path / "stages/rpr-1/episodes.jsonl", played)
    by_family = {"attempts": dict.fromkeys(FAMILIES, 4), "passes": {FAMILIES[0]: 1}, "help": {MARKUP: 0.5}}
    append_records(path / "stages/rpr-1/families.jsonl", [by_family])
    _write_steering(path / "stages/rsr-1")
    _write_growth(path / "stages/rsr-1")
    return path


def _write_steering(folder):
    write_record(folder / "stage.json", {"name": "rsr-1", "config": {"kind": "rsr"}})
    append_records(folder / "decisions.jsonl", [{"kind": "rollback", "text": MARKUP, "numbers": {"gain": -0.375}}])
    alarm = {"name": "entropy_collapse", "step": 2, "text": MARKUP, "cause": "too hot", "remedy": "lower actor_lr"}
    append_records(folder / "alarms.jsonl", [{**alarm, "numbers": {"entropy": None}}])


def _write_growth(folder):
    tasks = [Entry("root", "", MARKUP, "root"), Entry("child", "", MARKUP, "root", 1), Entry("lone", "", "f", "lone")]
    outcomes = {"root": {"pass": 3, "fail": 1, "helped_pass": 9}, "child": {"fail": 2, "error": 1}}
    write_record(folder / "pool.json", {"columns": Entry._fields, "tasks": tasks, "outcomes": outcomes})
    birth = EvolutionResult("root", (Try("scenario", MARKUP), Try("length"))).record() | {"child": "child"}
    append_records(folder / "births.jsonl", [birth])
    rigged = {"name": "lone", "decision": "accepted", "wrappers": [MARKUP], "before": 0.0, "after": 0.5, "rollouts": 8}
    append_records(folder / "rigging.jsonl", [rigged])
