import json
import random
import shutil
from pathlib import Path

import pytest

from termrise.configs.errors import UserError
from termrise.configs.growth import DIRECTIONS
from termrise.configs.schema import Recipe
from termrise.envs.progress import no_progress
from termrise.envs.synthesis.evolve.folder import Evolution
from termrise.envs.synthesis.families.catalogue import FAMILIES, HELD_OUT
from termrise.envs.synthesis.families.compose import compose
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.synthesis.families.growth import grown
from termrise.envs.tasks.read import read_task, read_tasks
from termrise.envs.tasks.write import write_task

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"


def evolve(tasks, out, **keys):
    recipe = Recipe(model={"name": "none"}, evolve=keys, sandbox={"store": str(out.parent / "store")})
    return Evolution(recipe, out, ()).run(tasks, 1, no_progress)


def builtin(family, folder):
    return read_task(write_task(next(generate(1, 0, None, [family])), folder))


def test_every_family_can_grow_for_fifteen_generations_without_what_is_held_out():
    rng, unseen = random.Random(0), {step for steps in HELD_OUT.values() for step in steps}
    for family, first in FAMILIES.items():
        steps, seen = first, {first}
        for _ in range(15):
            steps = rng.choice(rng.choice(list(filter(None, (grown(steps, way) for way in DIRECTIONS)))))[1]
            assert steps not in seen
            seen.add(steps)
        assert not (set(steps) - set(first)) & unseen or family in HELD_OUT
        assert compose(family, steps, 0).instruction


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_built_in_task_evolves_in_each_direction_without_a_model(direction, tmp_path):
    parent = builtin("copy-file", tmp_path)
    ((child,),) = (line.children for line in evolve([parent], tmp_path / "out", directions=direction, effort="low"))
    assert (child.parent, child.direction, child.generation, child.lineage) == (parent.name, direction, 1, parent.name)
    (scenario, skill), steps = parent.composition.steps[0], child.composition.steps
    changed = {"length": len(steps) == 2, "scenario": steps[0][0] != scenario, "skill": steps[0][1] != skill}
    assert [name for name in changed if changed[name]] == [direction]


def test_unshuffled_directions_are_tried_in_their_order(tmp_path):
    parents = [builtin(family, tmp_path) for family in ("copy-file", "delete-file", "rename-file", "csv-total")]
    keys = {"directions": ["skill", "scenario", "length"], "effort": "low"}
    ordered, shuffled = (
        [line.children[0].direction for line in evolve(parents, tmp_path / str(shuffle), shuffle=shuffle, **keys)]
        for shuffle in (False, True)
    )
    assert ordered == ["skill", "skill", "skill", "scenario"] != shuffled  # no skill is above that of csv-total


def test_the_command_resumes_falls_to_the_next_direction_and_names_what_needs_an_author(cli, tmp_path):
    parent = builtin("csv-total", tmp_path / "in")  # no skill is above its own
    shutil.copytree(EXAMPLES / "count-errors", tmp_path / "in/count-errors")
    command = [
        "tasks",
        "evolve",
        tmp_path / "in",
        "--out",
        tmp_path / "out",
        "--set",
        "evolve.directions=[skill,length]",
    ]
    first = cli(*command, "--json")
    records = {record["name"]: record for record in map(json.loads, first.stdout.splitlines())}
    assert (first.returncode, "needs an author" in records["count-errors"]["reason"]) == (1, True)
    child = tmp_path / "out" / records[parent.name]["children"][0]
    born = child.stat().st_ctime_ns
    second = cli(*command, "--generations", 2)
    assert f"`- 1 length: {child.name}\n  `- 2 " in second.stdout
    assert child.stat().st_ctime_ns == born
    assert sorted(task.generation for task in read_tasks([tmp_path / "out"])[0]) == [1, 2]


def test_an_edited_built_in_task_needs_an_author(tmp_path):
    task = builtin("copy-file", tmp_path)
    (task.path / "instruction.md").write_text("Do something else.")
    with pytest.raises(UserError, match="needs an author"):
        evolve([read_task(task.path)], tmp_path / "out")
