"""The author's replies here are scripted, and model-written."""

import asyncio
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from scripted import chat_server, trajectory
from termrise.configs.errors import MachineError, UserError
from termrise.configs.growth import DIRECTIONS
from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import Recipe
from termrise.envs.gate.gate import gate
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.progress import no_progress
from termrise.envs.synthesis.evolve.folder import Evolution, yields
from termrise.envs.synthesis.families.catalogue import FAMILIES, HELD_OUT
from termrise.envs.synthesis.families.compose import compose
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.synthesis.families.growth import grown
from termrise.envs.tasks.read import read_task, read_tasks
from termrise.envs.tasks.task import Wrapping
from termrise.envs.tasks.write import write_task

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"
YES = {"reason": "It does.", "accept": True}


def evolve(tasks, out, generations=1, url=None, held_out=(), **keys):
    author = url and {"url": url, "retries": 0, "model": "m"}
    recipe = Recipe(model={"name": "none"}, author=author, evolve=keys, sandbox={"store": str(out.parent / "store")})
    return Evolution(recipe, out, held_out).run(tasks, generations, no_progress)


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


def script_of(check):
    return f"#!/bin/bash\ncd /app\n{check} && r=1 || r=0\necho $r > /logs/verifier/reward.txt\n"


def edits(instruction, solution, check, **files):
    files |= {"instruction.md": instruction, "solution/solve.sh": f"#!/bin/bash\n{solution}\n"}
    files |= {"tests/test.sh": script_of(check)}
    return {"edits": [{"path": path, "content": content} for path, content in files.items()]}


def proposal(*pairs):
    return {"steps": [{"scenario": scenario, "skill": skill} for scenario, skill in pairs], "plan": "As the steps say."}


def scripted(**queues):
    """Answers each role, by its prompt's first word, from its queue. The last reply of a queue is repeated."""
    asked = []

    def respond(request):
        asked.append(request["messages"][-1]["content"])
        default = {"Read": [proposal(("a file", "act"))], "Review": [YES], "Judge": [YES]}
        queue = (default | queues)[request["messages"][0]["content"].split()[0]]
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        return reply if isinstance(reply, int | str) else json.dumps(reply)

    return chat_server(respond, whole=True), asked


PACKED = '[ "$(gzip -dc settings.bak.gz)" = "$(cat settings.ini)" ]'
LONGER = edits(
    "Back up settings.ini as settings.bak, then gzip the backup.",
    "cp settings.ini settings.bak\ngzip settings.bak",
    PACKED,
)
TWO_STEPS = proposal(("a file", "act"), ("the backup", "compress it"))


def test_an_author_lengthens_a_task_after_its_reviewer_rejects_a_plan(tmp_path):
    server, asked = scripted(
        Propose=[proposal(("a file", "act"), ("any", "print a greeting")), TWO_STEPS],
        Review=[{"reason": "The greeting depends on nothing.", "accept": False}, YES],
        Modify=[LONGER],
    )
    parent = read_task(EXAMPLES / "backup-settings")
    with server as url:
        (line,) = evolve([parent], tmp_path / "out", url=url, directions="length")
        paid = len(asked)
        (again,) = evolve([parent], tmp_path / "again", url=url, directions="length")
    assert [text.split()[0] for text in asked] == ["Read", "Propose", "Review", "Propose", "Review", "Modify", "Judge"]
    assert "The greeting depends on nothing." in asked[3]
    assert [(c.parent, c.direction, c.generation, c.family) for c in line.children] == [
        ("backup-settings", "length", 1, "files")
    ]
    assert (paid, again.children[0].key) == (len(asked), line.children[0].key)


def test_an_author_swaps_a_scenario_and_repairs_it_after_a_trial_and_a_failed_gate(tmp_path):
    def version(solution):
        files = {
            "environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\nCOPY logs logs\n",
            "environment/logs/service.log": "ERROR a\nok\n",
            "environment/logs/service.log.1": "ERROR b\nERROR c\n",
            "environment/service.log": None,
        }
        asks = "The service's log is rotated under logs/. Write how many lines say ERROR to count.txt."
        return edits(asks, solution, '[ "$(cat count.txt)" = 3 ]', **files)

    wrong, right = version("grep -c ERROR logs/* > count.txt"), version("cat logs/* | grep -c ERROR > count.txt")
    server, asked = scripted(
        Propose=[proposal(("rotated logs", "act"))],
        Modify=[wrong | {"trial": "ls logs | sed s/^/saw-/"}, {"edits": []}, right],
    )
    with server as url:
        (line,) = evolve([read_task(EXAMPLES / "count-errors")], tmp_path / "out", url=url, directions="scenario")
    modifications = [text for text in asked if text.startswith("Modify")]
    assert "saw-service.log.1" in modifications[1]
    assert "the gate rejects it: the reference solution does not pass" in modifications[2]
    assert not (line.children[0].path / "environment/service.log").exists()


def test_an_author_swaps_a_skill_once_the_change_is_real_and_stays_inside_the_task(tmp_path):
    reworded = {
        "edits": [{"path": "instruction.md", "content": "Nobody but its owner may use deploy.key. See to that."}]
    }
    digest = edits(
        "Write the SHA-256 digest of deploy.key, alone, to key.sum.",
        "sha256sum deploy.key | cut -c-64 > key.sum",
        '[ "$(cat key.sum)" = "$(sha256sum <deploy.key | cut -c-64)" ]',
    )
    outside = [{"edits": [{"path": path, "content": "x"}]} for path in ("../../escape", "task.toml")]
    server, asked = scripted(
        Propose=[TWO_STEPS, proposal(("a file", "digest it"))], Modify=[*outside, reworded, digest]
    )
    with server as url:
        (line,) = evolve([read_task(EXAMPLES / "private-key")], tmp_path / "out", url=url, directions="skill")
    told = "\n".join(asked)
    for complaint in (
        "must be 1 pairs",
        "not a relative path",
        "task.toml cannot",
        "parent's reference solution passes",
    ):
        assert complaint in told
    assert (line.children[0].direction, list(tmp_path.rglob("escape"))) == ("skill", [])


@pytest.mark.parametrize(
    ("queues", "held_out", "reason"),
    [
        ({"Modify": [{"edits": []}]}, False, "near-duplicate of backup-settings"),
        (
            {"Judge": [{"reason": "The tests ask more.", "accept": False}]},
            False,
            "fails the rubric: The tests ask more.",
        ),
        ({"Review": [{"reason": "Dull.", "accept": False}]}, False, "the reviewer rejected 1 plans"),
        ({"Modify": ['{"edits": [{"path": "instr']}, False, "no usable reply"),
        ({}, True, "one lineage with the held-out"),
    ],
)
def test_a_lineage_ends_with_its_reason_and_nothing_half_written(queues, held_out, reason, tmp_path):
    server, _ = scripted(**{"Propose": [TWO_STEPS], "Modify": [LONGER]} | queues)
    parent = read_task(EXAMPLES / "backup-settings")
    with server as url:
        (line,) = evolve(
            [parent], tmp_path / "out", 1, url, [parent] * held_out, directions="length", reviews=1, repairs=0
        )
    assert reason in line.ending
    assert yields(line.results) == {"length": {"tried": 1, "accepted": 0}}
    assert read_tasks([tmp_path / "out"]) == ([], [])


def test_when_the_author_goes_away_finished_children_stay_and_the_rest_resumes(tmp_path):
    reading = proposal(("a file", "act"))
    server, _ = scripted(Read=[reading, 401, "rubbish"], Propose=[TWO_STEPS], Modify=[LONGER])
    parent = read_task(EXAMPLES / "backup-settings")
    with server as url:
        with pytest.raises(MachineError, match=r"check author\.url"):
            evolve([parent], tmp_path / "out", 2, url, directions="length")
        assert len([path for path in (tmp_path / "out").iterdir() if (path / "task.toml").exists()]) == 1
        (line,) = evolve([parent], tmp_path / "out", 2, url, directions="length")
    assert (len(line.children), "no usable reply" in line.ending) == (1, True)


def test_a_task_that_was_rebuilt_from_a_log_evolves_and_takes_wrappers(cli, tmp_path):
    log = trajectory("note.txt names a file. Gzip that file.", ("cat note.txt", "Use b.log"), "gzip b.log")
    (tmp_path / "own.json").write_text(json.dumps(to_atif(log, "m")))
    cli("tasks", "reconstruct", tmp_path / "own.json", "--out", tmp_path / "rebuilt")
    (parent,), _ = read_tasks([tmp_path / "rebuilt"])
    child = edits("Gzip the file that note.txt names, as kept.gz.", "gzip b.log; mv b.log.gz kept.gz", "[ -s kept.gz ]")
    server, _ = scripted(Propose=[TWO_STEPS], Modify=[child])
    with server as url:
        (line,) = evolve([parent], tmp_path / "out", url=url, directions="length")
    assert [task.parent for task in line.children] == [parent.name]
    assert asyncio.run(gate(replace(parent, wrappers=(Wrapping("head-start", 1),)), SandboxConfig(), 0)).ok
