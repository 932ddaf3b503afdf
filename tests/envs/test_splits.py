"""Siblings stay on one side of a split, a corpus without families gets some, and test suites have names."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from termrise.configs.errors import UserError
from termrise.configs.tasks import TasksConfig
from termrise.envs.dedup.fingerprints import Fingerprints, task_fingerprint
from termrise.envs.dedup.overlap import Overlap
from termrise.envs.dedup.siblings import sibling_groups
from termrise.envs.pool.sources import read_sources
from termrise.training.data.splits import overlaps

FOOTER = "Work in /app, and write nothing else. The output must be a JSON object with this exact structure."


def prose(seed, length=20):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefgh", k=6)) for _ in range(length)) + "."


@pytest.fixture
def named(make_task):
    task = make_task()

    def make(name, text=None):
        return replace(task, name=name, steps=(replace(task.steps[0], instruction=text or prose(name)),))

    return make


def grouped(tasks):
    groups = sibling_groups(tasks)
    return sorted(sorted(name for name in groups if groups[name] == group) for group in set(groups.values()))


@pytest.mark.parametrize(
    "names",
    [
        ["x_hard", "x_hard_1", "x_medium"],
        ["x", "x-v2", "x-v3"],
        ["X-Easy", "x.hard"],
        ["easy-x", "hard-x"],
        ["x", "x (copy)", "x-2"],
        ["x-level-2", "x-level1"],
    ],
)
def test_variants_of_a_name_are_siblings(named, names):
    assert grouped([named(name) for name in (*names, "y", "z_hard", "zx")]) == sorted(
        [names, ["y"], ["z_hard"], ["zx"]]
    )


@pytest.mark.parametrize("scheme", ["task-{:03}", "task-{}", "{}", "row_{}_easy", "task-v{}", "sql-easy-{}"])
@pytest.mark.parametrize("count", [5, 30])
def test_numbered_tasks_are_no_siblings_even_with_a_long_footer(named, scheme, count):
    tasks = [named(scheme.format(n), f"{prose(n, 3)} {FOOTER}") for n in range(count)]
    assert len(grouped(tasks)) == count


def test_near_identical_instructions_are_siblings_whatever_their_names(named):
    text, zh = prose(0, 40), "请计算六乘以七的结果然后把这个结果作为一行文字写入文件不要写入其他任何内容"
    twins = [named("a", text), named("b", f"{text} Thanks."), named("c", text.upper())]
    twins += [named("d", zh), named("e", zh.replace("七", "八"))]
    groups = grouped([*twins, *(named(f"other{n}") for n in range(9))])
    assert [group for group in groups if len(group) > 1] == [["a", "b", "c"], ["d", "e"]]


def test_a_sibling_of_a_named_test_task_is_left_out_unless_overlap_is_allowed(named):
    train, held_out = [named(name) for name in ("x_medium", "y_medium", "z")], [named("x_hard")]
    assert overlaps(train, held_out, 13, train) == {"x_medium": "it is a sibling of the held-out x_hard"}
    assert overlaps(train, held_out, None, train) == {}


def test_a_corpus_with_one_family_is_split_by_siblings_and_divided_by_topic(make_task, tmp_path):
    topics = {"git": "Rebase the git branch and amend its commit", "sql": "Index the sql table and tune its query"}
    for number in range(16):
        for level in ("medium", "hard"):
            text = f"{list(topics.values())[number % 2]} {prose(f'{number}{level}')} {FOOTER}"
            files = {"instruction.md": text, "task.toml": "[metadata]\ncategory = 'software'"}
            make_task(files, f"t{number}_{level}")
    config = TasksConfig(path=str(tmp_path / "tasks"), validation_share=0.2)
    splits = read_sources(config, Path()).tasks
    sides = Counter((task.name.split("_")[0], split) for split, tasks in splits.items() for task in tasks)
    assert (len(splits), set(sides.values())) == (3, {2})
    families = {(task.instruction.split()[2], task.family) for tasks in splits.values() for task in tasks}
    assert len(families) == len(dict(families)) == len({family for _, family in families}) == 2
    assert all(set(family.split("-")) <= set(topics[topic].lower().split()) for topic, family in families)
    assert read_sources(config.model_copy(update={"infer_families": False}), Path()).families == {"software"}


def test_each_test_path_is_a_suite_and_a_task_may_be_in_two(make_task, tmp_path):
    for name in ("train/t", "b/one", "b/two", "c/three", "old/c/four"):
        make_task({"instruction.md": prose(name)}, name)
    root = tmp_path / "tasks"

    def suites(*folders, **named):
        config = TasksConfig(path=str(root / "train"), test_path=[str(root / name) for name in folders], suites=named)
        return read_sources(config, Path()).suites

    assert suites("b") == {}
    assert suites("b", "c", quick=str(root / "b/two")) == {"b": ["one", "two"], "c": ["three"], "quick": ["two"]}
    assert list(suites("c", "old/c")) == [str(root / "c"), str(root / "old/c")]
    with pytest.raises(UserError, match=r"tasks\.suites\.far: .*no such folder"):
        suites(far={"path": str(root / "missing"), "repeats": 2})


def test_two_ported_copies_of_a_long_held_out_task_are_both_found(make_task):
    bases = ("debian:bookworm", "debian:12", "ubuntu")
    held, *copies = (
        make_task({"instruction.md": prose(1, 45), "environment/Dockerfile": f"FROM {base}\n"}, f"port-{'abc'[n] * 5}")
        for n, base in enumerate(bases)
    )
    other = make_task({"instruction.md": prose(2)}, "other")
    assert overlaps([*copies, other], [held], 13, [*copies, other]).keys() == {task.name for task in copies}
    assert Fingerprints(frozenset(map(task_fingerprint, copies))).seen([held]) == [held]


def test_a_text_that_quotes_a_held_out_task_is_found_and_a_short_task_only_by_whole_words(named):
    overlap = Overlap([long := named("long", prose(1, 90)), short := named("short", "Sort it.")])
    assert long.name in overlap.of_text(f"{prose(2, 50)} {' '.join(long.instruction.split()[:30])}")
    assert overlap.asked_in(["Please sort items by price"]) is None
    assert overlap.asked_in(["You have a shell. Sort it."]) == short
