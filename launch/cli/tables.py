"""Results, for a person to read."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...envs.llm.openai_api import describe_counts
from ...training.evaluation.limits import limits_met
from ...training.run.records import Evaluation, Gain, Rate, StageRecord, StateRecord
from ..console import show, table

if TYPE_CHECKING:  # they are slow to import
    from ...training.evaluation.repeated import BenchmarkResult
    from ...training.evaluation.results import ComparedSide, Comparison

_LISTED = 20


def show_stages(stages: Sequence[StageRecord]) -> None:
    """Two tables, so that each fits 80 columns."""
    rows = []
    for stage in stages:
        result = stage.eval
        gain = _gain(result.vs_previous) if result.vs_previous else "rolled back" * stage.rolled_back
        rows.append((stage.name, _rate(result), gain, result.errors, f"{stage.seconds / 60:.1f}"))
    table(("stage", f"test, n={stages[0].eval.n} (95%)", "paired gain (95%)", "errors", "minutes"), rows)
    parts = [_parts(stage.eval) for stage in stages]
    if names := list(parts[0]):
        rows_below = [
            [s.name, *(_rate(p[n]) if n in p else "" for n in names)] for s, p in zip(stages, parts, strict=True)
        ]
        table(("stage", *(f"{name}, n={parts[0][name].n}" for name in names)), rows_below)
    _show_suites(evaluated := [stage for stage in stages if stage.evaluated])
    for stage in evaluated:
        _show_obstacles(stage.eval, f"{stage.name}: ")
    for earlier, stage in zip([StateRecord(), *stages], stages, strict=False):
        _show_teachers(f"from {stage.name} on, the model", stage.taught_by, earlier.taught_by)


def _show_suites(stages: Sequence[StageRecord]) -> None:
    rows = [
        (name, stage.name, suite.n, _rate(suite), _gain(suite.vs_base) if suite.vs_base else "")
        for stage in stages
        for name, suite in stage.eval.suites.items()
    ]
    if rows:
        table(("suite", "stage", "n", "pass rate (95%)", "gain on base (95%)"), sorted(rows, key=lambda row: row[0]))


def _show_obstacles(result: Evaluation, prefix: str = "") -> None:
    """Without a prefix, also that no limit was met."""
    if any(result.limits.values()) or not prefix:
        show(f"{prefix}of the attempts that did not pass, {limits_met(result.limits)}")
    if result.tampered:
        show(f"{prefix}{result.tampered} attempts failed because they tampered with the verifier")


def _list_tasks(heading: str, reasons: dict[str, str], rest: Rate | None = None) -> None:
    if reasons:
        show(heading.format(len(reasons)) + (f"; the other {rest.n} score {_rate(rest)}:" if rest else ":"))
        for name, reason in list(reasons.items())[:_LISTED]:
            show(f"  {name}: {' '.join(reason.split())[:300]}".removesuffix(": "))
        if len(reasons) > _LISTED:
            show(f"  and {len(reasons) - _LISTED} more, which --json lists")


def show_evaluation(summary: "BenchmarkResult") -> None:
    results = [*summary.splits["test"].families.items(), ("all", summary)]
    table(("family", "n", "pass rate (95%)", "errors"), [(name, r.n, _rate(r), r.errors) for name, r in results])
    for name, rate in summary.harnesses.items():
        show(f"in {name}: {_rate(rate)}, {rate.errors} errors")
    if len(summary.runs) > 1:
        show("runs: " + ", ".join(f"{rate:.1%}" for rate in summary.runs))
        show(", ".join(f"pass@{k} {rate:.1%}" for k, rate in summary.pass_at.items()))
    show(_shares(summary))
    _show_obstacles(summary)
    played = (attempt for attempt in summary.attempts if attempt["name"] not in summary.unplayable)
    for reason, count in Counter(a["reason"] for a in played if a["outcome"] == "error").most_common(5):
        show(f"{count} errors: {reason}")
    _list_tasks("{} tasks cannot be read, built or run, and count as not passed", summary.unplayable)
    _list_tasks("the gate doubts {} tasks, which are in the score", summary.doubts, summary.admitted)
    seen = dict.fromkeys(summary.trained_on, "")
    _list_tasks("the model trained on {} of the tasks, which are NOT held out", seen, summary.held_out)
    if summary.requests:
        show(f"requests: {describe_counts(summary.requests)}")
    _show_teachers("the model", summary.taught_by)


def show_comparison(tasks: Sequence[dict[str, Any]], summary: "Comparison", names: Sequence[str]) -> None:
    def cell(counts: dict[str, int] | None) -> str:
        if not counts:
            return "absent"
        notes = (f", {counts[name]} {name}" for name in ("errors", "timeouts") if counts[name])
        return f"{counts['passes']} of {counts['attempts']}{''.join(notes)}"

    def change(task: dict[str, Any]) -> str:
        if not (task["a"] and task["b"]):
            return ""
        if task["version"] == "changed":
            return "another version"
        before, after = (task[side]["passes"] / task[side]["attempts"] for side in "ab")
        return f"{100 * (after - before):+.0f}" if after != before else ""

    table(
        ("task", "A", "B", "change"), [(task["name"], cell(task["a"]), cell(task["b"]), change(task)) for task in tasks]
    )
    for key, name, side in zip("AB", names, (summary.a, summary.b), strict=True):
        show(f"{key}, {name}: {_rate(side)}; {_shares(side)}; {side.unpaired} tasks that the other lacks")
        _show_teachers(key, side.taught_by)
        if side.trained_on:
            show(f"{key} trained on {side.trained_on} of these tasks, which are NOT held out")
    if suites := summary.suites:
        rows = [(name, s.n, _rate(s.a), _rate(s.b), _gain(s)) for name, s in suites.items()]
        table(("suite", "n", "A (95%)", "B (95%)", "paired gain (95%)"), rows)
    if summary.unverified:
        show(f"{summary.unverified} tasks are paired by name alone, since a result does not record their version")
    changed = f"{summary.gained} better, {summary.lost} worse, p = {summary.p:.2g}"
    show(f"paired gain on {summary.n} tasks: {_gain(summary)}; {changed}")


def _show_teachers(who: str, teachers: Sequence[str], known: Sequence[str] = ()) -> None:
    if new := [teacher for teacher in teachers if teacher not in known]:
        show(f"{who} has also learned from {', '.join(new)}")


def _shares(result: "BenchmarkResult | ComparedSide") -> str:
    return f"{result.timeout_share:.1%} of attempts timed out, {result.error_share:.1%} ended in error"


def _gain(paired: Gain) -> str:
    return "{:+.1f} ({:+.1f}, {:+.1f})".format(*(100 * x for x in (paired.gain, *paired.ci95)))


def _parts(result: Evaluation) -> dict[str, Rate]:
    tags = result.splits["test"].tags
    others: dict[str, Rate] = {name.replace("_", " "): split for name, split in result.splits.items() if name != "test"}
    others |= {f"in {name}": rate for name, rate in result.harnesses.items() if len(result.harnesses) > 1}
    return ({"multi-turn test": tags["multi-turn"]} if "multi-turn" in tags else {}) | others


def _rate(result: "Rate | ComparedSide") -> str:
    low, high = result.ci95
    return f"{result.pass_rate:.1%} ({100 * low:.1f}, {100 * high:.1f})"
