"""How the pool grew: lineages, the directions of evolution, and the rigger's decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...envs.pool.scheduler import Entry
from ...envs.storage import Record
from ...envs.synthesis.records import BIRTHS, EvolutionRecord, RiggingRecord
from .files import RunFiles
from .text import cut

MAX_LINEAGES = 100
MAX_RIGGINGS = 300
_REASON = 300
_DIFFERENCE, _ALL_DIFFERENCES = 8000, 2_000_000


class PoolRows(Record):
    tasks: list[Entry]
    outcomes: dict[str, dict[str, int]]


def describe_lineages(files: RunFiles, stages: Sequence[str], pool: PoolRows | None) -> dict[str, Any] | None:
    """None if no task has a later generation and none was tried for."""
    born: dict[str, dict[str, Any]] = {}
    directions: dict[str, Counter[str]] = defaultdict(Counter)
    failures, cost, parents = Counter[str](), Counter[str](), dict[str, str]()
    for stage, birth in _births(files, stages):
        for each in birth.tries:
            directions[each.direction].update(tries=1, children=int(not each.failure))
        reasons = {each.failure for each in birth.tries} | {birth.obstacle}
        failures.update(cut(reason, _REASON) for reason in sorted(reasons) if reason)
        cost.update(requests=birth.requests, tokens=birth.tokens, children=bool(birth.child and birth.tokens))
        if birth.child and birth.tries:
            facts = birth.model_dump(
                include={"tokens", "requests", "solver_attempts", "solver_turns"}, exclude_unset=True
            )
            born[birth.child] = {"stage": stage, "direction": birth.tries[-1].direction, **facts}
            born[birth.child]["rejected"] = files.has(f"{stage and f'stages/{stage}/evolved/'}{birth.child}.rejected")
            parents[birth.child] = birth.parent
    tasks, outcomes = (pool.tasks, pool.outcomes) if pool else (_descent(parents) if files.is_evolution else [], {})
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
    shown = {task.name for own in grown[:MAX_LINEAGES] for task in own}
    room = min(_DIFFERENCE, _ALL_DIFFERENCES // max(1, len(shown)))
    for _, birth in _births(files, stages):  # again, so that only those that are shown are ever held
        if birth.child in shown and birth.child in born and birth.difference:
            born[birth.child] |= {"summary": cut(birth.summary), "difference": cut(birth.difference, room)}
    return {
        "generations": [{"generation": number, **counts} for number, counts in generations.items()],
        "directions": [{"direction": name, **counts} for name, counts in sorted(directions.items())],
        "failures": failures.most_common(8),
        "cost": cost if cost["tokens"] else None,
        "grown": len(grown),
        "longest": [
            [{**_about(task), **played(task), **born.get(task.name, {})} for task in own]
            for own in grown[:MAX_LINEAGES]
        ],
    }


def _births(files: RunFiles, stages: Sequence[str]) -> Iterator[tuple[str, EvolutionRecord]]:
    """Each with its stage. The folder of `tasks evolve` has no stages, and a file for each record."""
    for stage in stages:
        yield from ((stage, birth) for birth in files.rows(f"stages/{stage}/births.jsonl", EvolutionRecord))
    for name in files.names(BIRTHS, "*.json") if files.is_evolution else ():
        if birth := files.record(name, EvolutionRecord):
            yield "", birth


def _descent(parents: Mapping[str, str]) -> list[Entry]:
    """The tasks of a folder that has no pool. Generations count from the task that the command was given."""
    tasks = []
    for name in {*parents, *parents.values()}:
        line = [name]
        while line[-1] in parents and parents[line[-1]] not in line:
            line.append(parents[line[-1]])
        tasks.append(Entry(name, "", "", line[-1], len(line) - 1, 0, 0, False))
    return tasks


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
