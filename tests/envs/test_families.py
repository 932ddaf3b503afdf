import asyncio
import itertools
import re

import pytest

from termrise.configs.sandbox import SandboxConfig
from termrise.configs.tasks import TasksConfig
from termrise.envs.gate.gate import gate_all, play
from termrise.envs.pool.sources import read_sources
from termrise.envs.synthesis.families.catalogue import BROAD, FAMILIES, HELD_OUT, TRAINED, FamilyStep
from termrise.envs.synthesis.families.compose import compose
from termrise.envs.synthesis.families.generate import generate, generate_broad
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task
from termrise.envs.terminal.syntax import programs
from termrise.envs.words import WORDS


def written(drafts, folder):
    return [read_task(write_task(draft, folder)) for draft in drafts]


def wording(draft):
    return re.sub(rf"\b(?:{'|'.join(WORDS)}|\d)\b(?:\.\w+)?|\.(?:txt|log|md|dat)", "_", draft.instruction)


@pytest.mark.slow
def test_every_family_passes_the_gate_with_several_checks(tmp_path):
    tasks = written([*generate(3 * len(FAMILIES), 0), *generate(len(TRAINED), 0, "unseen_phrasing")], tmp_path)
    tasks += written(generate_broad(len(BROAD), 0), tmp_path)
    results = gate_all(tasks, SandboxConfig(), lambda: None)
    assert [result for result in results if not result.proven or result.checks < 2] == []
    assert len(TRAINED) >= 24
    assert len(HELD_OUT) == 4


def test_generation_is_seeded():
    assert list(generate(40, 1)) == list(generate(40, 1)) != list(generate(40, 2))


def test_splits_never_overlap_whatever_their_seeds():
    def instances(split):
        drafts = [draft for seed in range(3) for draft in generate(280, seed, split)]
        return {d.instruction + (str(sorted(d.files)) if "listed" in d.name else "") for d in drafts}

    for one, other in itertools.combinations(map(instances, ("train", "validation", "test")), 2):
        assert one.isdisjoint(other)


def test_some_phrasings_and_families_are_kept_out_of_training():
    train = list(generate(40 * len(TRAINED), 0, "train"))
    assert {draft.metadata["family"] for draft in train} == set(TRAINED)
    assert {draft.metadata["family"] for draft in generate(8, 0, "unseen_family")} == set(HELD_OUT)
    assert set(map(wording, train)).isdisjoint(map(wording, generate(len(TRAINED), 0, "unseen_phrasing")))
    for family in TRAINED:
        assert len({wording(draft) for draft in train if draft.metadata["family"] == family}) >= 3


def test_multi_turn_tasks_need_a_value_that_only_output_gives(tmp_path):
    tasks = [task for task in written(generate(len(TRAINED), 0, "train"), tmp_path) if "multi-turn" in task.tags]
    assert len(tasks) >= 8
    for task in tasks:
        look, act = (task.path / "solution/solve.sh").read_text().splitlines()[-2:]
        output = asyncio.run(play(task, SandboxConfig(), script=look))[1]
        assert any(word in output and word not in task.instruction for word in re.findall(r"[a-z]{4,}", act)[-3:])


def test_hints_name_only_tools_and_redirections():
    for draft in generate(len(FAMILIES), 0):
        for hint in draft.metadata["hints"]:
            assert re.fullmatch(r"[a-z]+(, [a-z]+)?( and >>?)?", hint)


@pytest.mark.parametrize(
    ("family", "shortcut"),
    [
        ("noted-delete", "rm *"),
        ("noted-executable", "chmod +x *"),
        ("noted-compress", "gzip *"),
        ("git-stage", "git add ."),
    ],
)
def test_a_wildcard_does_not_pass_and_doing_nothing_earns_no_check(tmp_path, family, shortcut):
    (task,) = written(generate(1, 0, families=[family]), tmp_path)
    assert asyncio.run(play(task, SandboxConfig(), script=shortcut))[0].outcome == "fail"
    assert asyncio.run(play(task, SandboxConfig()))[0].passed == 0


def test_steps_recombine_into_tasks_that_pass_the_gate(tmp_path):
    pairs = itertools.product(
        ("noted", "searched", "listed"), ("sort", "copy", "rename"), ("append", "count", "compress")
    )
    drafts = [
        compose("new", [FamilyStep(s, a), FamilyStep("previous", b)], seed) for seed, (s, a, b) in enumerate(pairs)
    ]
    assert [r for r in gate_all(written(drafts, tmp_path), SandboxConfig(), lambda: None) if not r.proven] == []


def test_broad_tasks_pass_the_gate_and_leave_the_yardstick_alone(tmp_path):
    def drafts(broad):
        return read_sources(TasksConfig(builtin={"train": 28, "test": 28, "broad": broad}), tmp_path).drafts

    plain, broadened = drafts(0), drafts(2 * len(BROAD))
    assert broadened | {"train": broadened["train"][:28]} == plain
    tasks = written(broadened["train"][28:], tmp_path)
    assert {task.family for task in tasks} == set(BROAD)
    assert not {"head", "ln"} & {name for task in tasks for name in programs(task.steps[0].solution.shell_text)}
    assert [r for r in gate_all(tasks, SandboxConfig(), lambda: None, repeats=0) if not r.proven] == []
