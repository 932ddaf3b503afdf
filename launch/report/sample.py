"""The episodes that a report embeds: a fixed, stratified sample of bounded size."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from pydantic import FiniteFloat

from ...configs.redaction import redact
from ...envs.seeds import derive_seed
from ...envs.storage import Record
from ...envs.trajectory import Outcome, Trajectory, Turn, Verdict
from .files import RunFiles
from .text import MAX_CHARACTERS, cut, embeddable

T = TypeVar("T")
MAX_TURNS = 60
MAX_COMMANDS = 20
MAX_CHECKS = 30
MAX_NAME = 200


class BriefVerdict(Record):
    outcome: Outcome
    tampered: bool = False


class EpisodeHeading(Record):
    """As much of an episode as choosing a sample needs."""

    task: str
    split: str | None = None
    verdict: BriefVerdict


@dataclass(frozen=True)
class EpisodeRow(Trajectory):
    split: str | None = None
    step: int | None = None
    reward: FiniteFloat | None = None
    values: list[FiniteFloat | None] | None = None


@dataclass(frozen=True)
class Budget:
    episodes: int = 2000
    episode_bytes: int = 8_000_000
    pairs: int = 400
    pair_bytes: int = 3_000_000

    def shared_by(self, runs: int) -> "Budget":
        return Budget(*(max(1, whole // runs) for whole in vars(self).values()))


@dataclass(frozen=True, order=True)
class _Place:
    stage: str
    source: str
    offset: int

    @property
    def file(self) -> str:
        return f"stages/{self.stage}/{self.source}.jsonl"


_HeldOut = dict[tuple[str, str], tuple[_Place, bool]]
"""By split and task: where its attempt is, and whether it passed."""
_CHANGES = {(False, True): "gained", (True, False): "lost", (True, True): "both pass", (False, False): "neither passes"}


def sample_episodes(
    files: RunFiles, stages: Sequence[str], ends: tuple[str, str] | None, budget: Budget
) -> dict[str, Any]:
    """A stratum is a stage, training or evaluation, and an outcome. `ends` are the stages to show side by side."""
    counts: Counter[tuple[str, str, str]] = Counter()
    heaps: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    held_out: dict[str, _HeldOut] = {stage: {} for stage in ends or ()}
    tampered = 0
    for stage in stages:
        for source in ("episodes", "eval"):
            for number, (offset, row) in enumerate(files.placed_rows(_Place(stage, source, 0).file, EpisodeHeading)):
                stratum = stage, source, row.verdict.outcome
                counts[stratum] += 1
                tampered += row.verdict.tampered
                push = heapq.heappush if len(heaps[stratum]) < budget.episodes else heapq.heappushpop
                push(heaps[stratum], (derive_seed(stage, source, number), offset))
                if source == "eval" and stage in held_out:
                    passed = row.verdict.outcome == "pass"
                    held_out[stage][row.split or "", row.task] = _Place(stage, source, offset), passed
    strata = [
        [(_Place(stage, source, offset),) for _, offset in sorted(heap, reverse=True)]
        for (stage, source, _), heap in heaps.items()
    ]
    singles = _take(files, strata, budget.episodes, budget.episode_bytes)
    singles.sort(key=lambda taken: (stages.index(taken[0][0].stage), taken[0][0]))
    return {
        "counts": [{"stage": s, "source": source, "outcome": o, "count": n} for (s, source, o), n in counts.items()],
        "tampered": tampered,
        "episodes": [episodes[0] for _, episodes in singles],
        **(_pairs(files, held_out[ends[0]], held_out[ends[1]], budget) if ends else {"pairs": [], "changes": {}}),
    }


def _pairs(files: RunFiles, before: _HeldOut, after: _HeldOut, budget: Budget) -> dict[str, Any]:
    strata: dict[str, list[tuple[_Place, ...]]] = {change: [] for change in _CHANGES.values()}
    for task in sorted(before.keys() & after.keys(), key=lambda task: (derive_seed(*task), task)):
        strata[_CHANGES[before[task][1], after[task][1]]].append((before[task][0], after[task][0]))
    pairs = [
        {"change": _CHANGES[old["outcome"] == "pass", new["outcome"] == "pass"], "before": old, "after": new}
        for _, (old, new) in _take(files, strata.values(), budget.pairs, budget.pair_bytes)
    ]
    return {"pairs": pairs, "changes": {change: len(own) for change, own in strata.items()}}


def _take(
    files: RunFiles, strata: Iterable[Sequence[tuple[_Place, ...]]], most: int, room_bytes: int
) -> list[tuple[tuple[_Place, ...], list[dict[str, Any]]]]:
    """One from each stratum in turn, so that a rare outcome is whole long before a common one."""
    taken: list[tuple[tuple[_Place, ...], list[dict[str, Any]]]] = []
    for places in _in_turn(strata):
        if len(taken) == most or room_bytes <= 0:
            break
        rows = [(place, files.row_at(place.file, place.offset, EpisodeRow)) for place in places]
        if len(shown := [_shown(place, row) for place, row in rows if row]) == len(places):
            taken.append((places, shown))
            room_bytes -= len(embeddable(shown))
    return taken


def _in_turn(strata: Iterable[Sequence[T]]) -> Iterator[T]:
    return (item for items in zip_longest(*strata) for item in items if item is not None)


def _shown(place: _Place, episode: EpisodeRow) -> dict[str, Any]:
    values = episode.values if episode.values and len(episode.values) == len(episode.turns) else None
    numbers = list(range(len(episode.turns)))
    if len(numbers) > MAX_TURNS:
        numbers = numbers[: MAX_TURNS // 2] + numbers[-MAX_TURNS // 2 :]
    return {
        "stage": place.stage,
        "source": place.source,
        **{
            key: getattr(episode, key)
            for key in ["task", "family", "split", "scaffold", "stop", "wrappers", "step", "reward"]
        },
        **_verdict(episode.verdict),
        "instruction": cut(episode.instruction, 2 * MAX_CHARACTERS),
        "turns": [_turn(n + 1, episode.turns[n], values[n] if values else None) for n in numbers],
    }


def _verdict(verdict: Verdict) -> dict[str, Any]:
    """The failed checks come first. A pass keeps less of the output, which then says little."""
    checks = sorted(verdict.checks, key=lambda check: check.passed)[:MAX_CHECKS]
    present = {
        "checks": [[cut(check.name, MAX_NAME), check.passed] for check in checks],
        "output": cut(redact(verdict.output), MAX_CHARACTERS // 4 if verdict.outcome == "pass" else MAX_CHARACTERS),
        "tampered": verdict.tampered,
    }
    always = {"outcome": verdict.outcome, "passed": verdict.passed, "total": verdict.total}
    return always | {"reason": cut(redact(verdict.reason))} | {key: part for key, part in present.items() if part}


def _turn(number: int, turn: Turn, value: float | None) -> dict[str, Any]:
    commands = [cut(command) for command in turn.commands[:MAX_COMMANDS]]
    if (more := len(turn.commands) - MAX_COMMANDS) > 0:
        commands.append(f"[… {more:,} more commands are left out of this report …]")
    texts = {"reply": cut(turn.reply), "reasoning": cut(turn.reasoning), "output": cut(turn.observation)}
    present = {**texts, "commands": commands, "failed": turn.failed, "claim": turn.claim}
    return {"n": number, "value": value, **{key: part for key, part in present.items() if part}}
