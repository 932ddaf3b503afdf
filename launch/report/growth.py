"""How the pool grew: lineages, the directions of evolution, and the rigger's decisions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ...envs.pool.scheduler import Entry
from ...envs.storage import Record
from ...envs.synthesis.records import EvolutionRecord, RiggingRecord
from .files import RunFiles
from .text import cut

MAX_LINEAGES = 100
MAX_RIGGINGS = 300
_REASON = 300


class PoolRows(Record):
    tasks: list[Entry]
    outcomes: dict[str, dict[str, int]]


def describe_lineages(files: RunFiles, stages: Sequence[str], pool: PoolRows | None) -> dict[str, Any] | None:
    """None if no task has a later generation and none was tried for."""
    born: dict[str, dict[str, str]] = {}
    directions: dict[str, Counter[str]] = defaultdict(Counter)
    failures: Counter[str] = Counter()
    for stage in stages:
        for birth in files.rows(f"stages/{stage}/births.jsonl", EvolutionRecord):
            for each in birth.tries:
                directions[each.direction].update(tries=1, children=int(not each.failure))
            reasons = {each.failure for each in birth.tries} | {birth.obstacle}
            failures.update(cut(reason, _REASON) for reason in sorted(reasons) if reason)
            if birth.child and birth.tries:
                born[birth.child] = {"stage": stage, "direction": birth.tries[-1].direction}
    tasks, outcomes = (pool.tasks, pool.outcomes) if pool else ([], {})
    if not (directions or failures or any(task.generation for task in tasks)):
        return None

    def played(task: Entry) -> dict[str, int]:
        own = outcomes.get(task.name, {})
        return {"passes": own.get("pass", 0), "attempts": own.get("pass", 0) + own.get("fail", 0)}

    generations: dict[int, Counter[str]] = defaultdict(Counter)
    lineages: dict[str, list[Entry]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: (task.generation, task.name)):
        generations[task.generation].update(tasks=1, **played(task))
        lineages[task.lineage].append(task)
    grown = [own for own in lineages.values() if own[-1].generation]
    grown.sort(key=lambda own: (-len(own), -sum(played(task)["attempts"] for task in own)))
    return {
        "generations": [{"generation": number, **counts} for number, counts in generations.items()],
        "directions": [{"direction": name, **counts} for name, counts in sorted(directions.items())],
        "failures": failures.most_common(8),
        "grown": len(grown),
        "longest": [
            [{**_about(task), **played(task), **born.get(task.name, {})} for task in own]
            for own in grown[:MAX_LINEAGES]
        ],
    }


def _about(task: Entry) -> dict[str, Any]:
    return {key: getattr(task, key) for key in ("name", "family", "lineage", "generation")}


def describe_rigging(files: RunFiles, stages: Sequence[str]) -> dict[str, Any] | None:
    counts: Counter[str] = Counter()
    cases = []
    for stage in stages:
        for case in files.rows(f"stages/{stage}/rigging.jsonl", RiggingRecord):
            counts[case.decision] += 1
            if counts[case.decision] <= MAX_RIGGINGS:
                texts = {"reason": cut(case.reason, _REASON), "diagnosis": cut("; ".join(case.diagnosis), _REASON)}
                cases.append(
                    {
                        "stage": stage,
                        **case.model_dump(exclude={"trials"}),
                        **texts,
                        "wrappers": list(map(cut, case.wrappers)),
                    }
                )
    cases.sort(key=lambda case: case["decision"] != "accepted")
    return {"counts": list(counts.items()), "cases": cases[:MAX_RIGGINGS]} if counts else None
