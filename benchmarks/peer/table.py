"""The results as Markdown, and as a record."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from .verdicts import LEAST_GAIN, LEAST_SPEEDUP, RACE_MINUTES, Race, Results, Verdicts, episodes_per_s

_TITLES = {
    "termrise": "termrise, from the base model",
    "trl": "TRL, from the base model",
    "trl-help": "TRL with hints and examples, from the base model",
    "trl-rsr": "TRL, from RSR-1",
    "termrise-grpo": "termrise's GRPO, from RSR-1",
}
_WORDS = {True: "met", False: "not met", None: "open, since an arm that it needs has not run"}


def record(results: Results, verdicts: Verdicts) -> dict[str, Any]:
    def race(race: Race | None) -> dict[str, Any] | None:
        return race and asdict(race) | {name: getattr(race, name) for name in ("gains_enough", "time_share", "won")}

    return {
        **{key: results.get("tasks", {}).get(key) for key in ("hardware", "precision", "versions")},
        "arms": {name: result for name, result in results.items() if name != "tasks"},
        "from_base": race(verdicts.from_base),
        "from_rsr": race(verdicts.from_rsr),
        **{name: getattr(verdicts, name) for name in ("race_won", "speedup", "speed_won")},
    }


def markdown(results: Results, verdicts: Verdicts) -> str:
    header = "| Arm | After | Training, minutes | Held-out pass rate, % (95%) | Episodes a second | Peak memory, GiB |"
    table = "\n".join([header, "|---" * 6 + "|", *_rows(results)])
    return "\n\n".join([table, *_notes(results), *_verdicts(verdicts)])


def _rows(results: Results) -> Iterator[str]:
    for arm in filter(results.__contains__, _TITLES):
        result = results[arm]
        memory = f"{result['peak_gib']:.1f}" if result["peak_gib"] else "not measured"
        title, whole = _TITLES[arm], f"{episodes_per_s(result):.2f} | {memory}"
        for point in result["points"]:
            after = "the start" if point["name"] == "base" else point["name"]
            yield f"| {title} | {after} | {point['seconds'] / 60:.1f} | {_rate(point)} | {whole} |"
            title, whole = "", " | "


def _rate(point: Mapping[str, Any]) -> str:
    low, high = point["ci95"]
    errors = f", {point['errors']} errors" if point["errors"] else ""
    return f"{100 * point['pass_rate']:.1f} ({100 * low:.1f}, {100 * high:.1f}){errors}"


def _notes(results: Results) -> Iterator[str]:
    if tasks := results.get("tasks"):
        versions = ", ".join(f"{name} {number}" for name, number in tasks["versions"].items())
        yield f"{tasks['hardware']}, in {tasks['precision']}; {versions}. {len(tasks['splits']['test'])} test tasks."
    if search := results.get("search"):
        trials = search["trials"]
        tried = "; ".join(f"{trial['lr']:g} gave {_rate(trial['points'][-1])}" for trial in trials)
        rates = [trial["lr"] for trial in trials]
        edge = " The best is at an end of the range." * (search["lr"] in (min(rates), max(rates)))
        size = f"{trials[0]['minutes']:g} minutes each, on {trials[0]['points'][-1]['n']} validation tasks"
        yield f"TRL's learning rates, {size}: {tried}.{edge}"
    if setups := results.get("trl-rsr", {}).get("setups"):
        speeds = ", ".join(f"{setup} {speed:.2f}" for setup, speed in setups.items())
        yield f"TRL's episodes a second in one step, by engine and micro-batch: {speeds}."
    if used := [f"{arm} {results[arm]['lr']:g}" for arm in _TITLES if "lr" in results.get(arm, ())]:
        yield f"Rates used: {', '.join(used)}."


def _verdicts(verdicts: Verdicts) -> Iterator[str]:
    lines = [f"**TRL's best pass rate in a tenth of its time: {_WORDS[verdicts.race_won]}.**"]
    if base := verdicts.from_base:
        lines.append(_race("the base model", base))
        if base.minutes < RACE_MINUTES:
            lines.append(f"The race is defined for {RACE_MINUTES} minutes, so this is only a trial.")
        if not base.gains_enough:
            lines.append(f"TRL gained under {100 * LEAST_GAIN:.0f} points, so the race from RSR-1 decides.")
    if verdicts.from_rsr:
        lines.append(_race("RSR-1", verdicts.from_rsr))
    yield " ".join(lines)
    ratio = f" termrise trains {verdicts.speedup:.2f} times as many." if verdicts.speedup else ""
    yield f"**{LEAST_SPEEDUP} times TRL's episodes a second, with the same GRPO: {_WORDS[verdicts.speed_won]}.**{ratio}"


def _race(start: str, race: Race) -> str:
    best, reached = race.best, race.reached
    peer = (
        f"From {start}, TRL's best in {race.minutes:g} minutes is {best.pass_rate:.1%} ({best.arm}, "
        f"{100 * race.gain:+.1f} points), after {best.seconds / 60:.1f} minutes;"
    )
    if not reached:
        return f"{peer} termrise does not reach it."
    return (
        f"{peer} termrise has {reached.pass_rate:.1%} ({reached.arm}, {reached.name}) after "
        f"{reached.seconds / 60:.1f} minutes, {race.time_share:.2f} of that time."
    )
