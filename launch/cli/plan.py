"""What a dry run says that a run will do."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...configs.schema import Recipe
from ...training.data.preview import TaskPreview
from ...training.run.branch import earlier_names


def describe_plan(recipe: Recipe, tasks: TaskPreview, memory: Sequence[str]) -> str:
    """As YAML comments, so that a dry run's output is itself a recipe."""
    names = recipe.stage_names(earlier_names(recipe))
    lines = [
        "Plan, with an evaluation after every stage that trains:",
        *_tasks(recipe, tasks),
        f"  base: evaluation only{f', of {recipe.run.branch_from}' if recipe.run.branch_from else ''}",
        *(f"  {name}: {stage.describe()}" for name, stage in zip(names, recipe.stages, strict=True)),
        *_steering(recipe),
        *memory,
    ]
    return "\n".join(f"# {line}" for line in "\n".join(lines).splitlines())


def _tasks(recipe: Recipe, tasks: TaskPreview) -> list[str]:
    def by_split(counts: Counter[Any]) -> str:
        return ", ".join(f"{count} {split}" for split, count in counts.items() if count) or "none"

    lines = [f"  tasks: {by_split(tasks.counts)}, before the gate; {len(tasks.skipped)} skipped"]
    lines += [f"    {count} {cause}" for cause, count in Counter(cause for cause, _ in tasks.skipped).items()]
    lines += [f"  still to be prepared: {by_split(tasks.unprepared)}"] * any(tasks.unprepared.values())
    lines += [f"  families in training: {tasks.families}"]
    return lines + [
        f"  suite {name}: {n} tasks, repeats {recipe.tasks.repeats_of(name, recipe.eval)}"
        for name, n in tasks.suites.items()
    ]


def _steering(recipe: Recipe) -> list[str]:
    if not (steer := recipe.steer):
        return []
    lines = ["Each stage ends on its best checkpoint by validation, and is rolled back if it does harm."]
    limits = [
        f"{limit:g} {unit}"
        for limit, unit in ((steer.max_minutes, "minutes"), (steer.max_episodes, "episodes"))
        if limit
    ]
    return lines + [f"The run chooses among these stages until it has spent {' or '.join(limits)}."] * bool(limits)
