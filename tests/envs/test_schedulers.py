import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

from termrise.configs.errors import UserError
from termrise.configs.growth import PoolConfig
from termrise.configs.tasks import TasksConfig
from termrise.envs.dedup.overlap import Overlap
from termrise.envs.pool.pool import Mix, Pool
from termrise.envs.pool.sources import read_sources
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.task import Wrapping
from termrise.envs.tasks.write import write_task


@pytest.fixture
def member(make_task):
    task = make_task()
    return lambda line, generation, k="": replace(
        task, name=f"{line}.{generation}{k}", own_lineage=str(line), generation=generation
    )


def pool_of(tasks, mix=None, **keys):
    return Pool(tasks, {task.name: 1 for task in tasks}, PoolConfig(**{"scheduler": "lineage"} | keys), mix)


def block(pool, name, passes):
    for attempt in range(8):
        pool.record(pool.task(name), "pass" if attempt < passes else "fail")


def test_a_cursor_moves_only_above_six_of_eight_and_never_back(member):
    pool = pool_of([member("a", 1), member("a", 0, "y"), member("a", 0, "x")])
    cursors = []
    for passes in (6, 7, 0, 8, 7):
        block(pool, pool.choose(1, 0)[0], passes)
        cursors.append((pool.choose(1, 0)[0], pool.metrics(["a.1"])["exhausted"]))
    assert cursors == [("a.0x", 0), ("a.0y", 0), ("a.0y", 0), ("a.1", 0), ("a.1", 1)]


def test_blocks_are_disjoint_and_hold_no_error_or_helped_attempt(member):
    pool = pool_of([member("a", 0), member("a", 1)])
    for outcome in ["fail"] * 4 + ["pass"] * 8 + ["fail"] * 4:
        pool.record(pool.task("a.0"), outcome)
        pool.record(pool.task("a.0"), "pass", helped=True)
        pool.record(pool.task("a.0"), "error")
    assert pool.choose(1, 0) == ["a.0"]


def test_the_active_set_is_bounded_and_gives_up_the_hopeless_and_the_stuck(member):
    pool = pool_of([member(line, 0) for line in range(9)], active=3, patience=2)
    hopeless, stuck, mastered = first = sorted(set(pool.choose(30, 0)))
    for name, passes in zip(first, (0, 4, 8), strict=True):
        block(pool, name, passes)
    second = set(pool.choose(30, 1))
    assert (len(second), second & {hopeless, stuck, mastered}) == (3, {stuck})
    block(pool, stuck, 4)
    assert stuck not in pool.choose(30, 2)


def test_a_child_brings_its_mastered_lineage_back_before_those_that_wait(member):
    pool = pool_of([member(line, 0) for line in range(9)], active=1, evolve_ahead=True)
    block(pool, name := pool.choose(1, 0)[0], 8)
    assert pool.promising() == [name]
    pool.add([(child := member(name[0], 1), 3)])
    assert (pool.choose(2, 1), pool.promising()) == ([child.name] * 2, [])


@pytest.mark.parametrize(("wrapper", "drawn"), [("hint", "a.0"), ("fails-first", "a.1")])
def test_a_task_that_is_mastered_with_help_must_be_mastered_without(member, wrapper, drawn):
    pool = pool_of([replace(member("a", 0), wrappers=(Wrapping(wrapper),)), member("a", 1)])
    block(pool, "a.0", 8)
    assert [(task.name, task.wrappers) for task in pool.draw(1, 0)] == [(drawn, ())]


def test_a_share_of_the_draws_reviews_earlier_generations(member):
    pool = pool_of([member("a", generation) for generation in range(3)], review_share=0.25)
    assert set(pool.choose(40, 0)) == {"a.0"}
    block(pool, "a.0", 8)
    assert Counter(pool.choose(40, 1)) == {"a.1": 30, "a.0": 10}


@pytest.mark.parametrize("scheduler", ["uniform", "lineage"])
def test_sources_have_their_weights_whatever_their_sizes(member, scheduler):
    tasks = [member(line, 0) for line in range(20)]
    pool = pool_of(tasks, Mix((3, 1), {task.name: int(n > 1) for n, task in enumerate(tasks)}), scheduler=scheduler)
    assert sum(name in ("0.0", "1.0") for name in pool.choose(40, 0)) == 30


def test_each_task_knows_its_source(make_task):
    first, second = make_task(name="one/a"), make_task(name="two/a")
    config = TasksConfig(
        path=["builtin", str(first.path), str(second.path)],
        weights=[1, 2, 3],
        test_share=0,
        builtin={"train": 2, "test": 1},
    )
    source_of = read_sources(config, Path()).mix.source_of
    assert (source_of["a"], source_of["a~2"], sorted(source_of.values())) == (1, 2, [0, 0, 1, 2])


def test_cursors_outcomes_and_children_survive_a_restart_and_a_move(make_task, member, tmp_path):
    roots = [member(line, 0) for line in range(6)]
    pool = pool_of(roots, active=3, review_share=0.3)
    first = pool.choose(3, 0)
    for name, passes in zip(first, (8, 0, 5), strict=True):
        block(pool, name, passes)
    pool.record(pool.task(first[2]), "pass")
    child = make_task({"task.toml": f"[metadata]\nlineage = '{first[0][0]}'\ngeneration = 1"}, name="run/child")
    pool.add([(child, 2)])
    pool.save(child.path.parent / "pool.json")
    moved = child.path.parent.rename(tmp_path / "moved")
    for restored in (pool_of(roots, active=3, review_share=0.3), pool_of([], active=3, review_share=0.3)):
        restored.restore(moved / "pool.json")
        assert restored.choose(50, 1) == pool.choose(50, 1)
        assert (restored.task("child").path, restored.latest(first[2])) == (moved / "child", (5, 8))
    (moved / "pool.json").write_text('{"format_version": 1, "tasks": 3}')
    with pytest.raises(UserError, match="damaged"):
        pool.restore(moved / "pool.json")


def test_the_cursors_follow_a_rising_skill(member):
    """A task is passed half of the time when its generation equals the skill."""
    pool = pool_of([member(line, generation) for line in range(500) for generation in range(16)])
    rng, lags, rates = random.Random(0), [], []
    for step in range(200):
        skill, batch = 2 + step / 25, pool.draw(256, step)
        passed = [rng.random() < 1 / (1 + math.exp(2 * (task.generation - skill))) for task in batch]
        for task, success in zip(batch, passed, strict=True):
            pool.record(task, "pass" if success else "fail")
        lags.append(skill - fmean(task.generation for task in batch))
        rates.append(fmean(passed))
    assert max(map(abs, lags[50:])) < 1
    assert 0.3 < min(rates[50:]) < max(rates[50:]) < 0.9


LONG = "Collect every warning that the nightly backup printed last week and write them sorted by host to a report."


def test_overlap_is_thirteen_words_in_a_row_a_lineage_or_a_copy(make_task):
    def task(name, text, toml=""):
        return make_task({"instruction.md": text, "task.toml": toml}, name=name)

    overlap = Overlap([task("held", LONG), task("short", "Count the lines.")])
    assert "13 words in a row with the held-out held" in overlap.of_task(task("a", f"Hello. {LONG.upper()[:-12]}"))
    assert not overlap.of_task(task("b", " ".join(LONG.split()[:12])))
    assert "one lineage" in overlap.of_task(task("c", "Other.", "[metadata]\nlineage = 'held'"))
    assert "a copy" in overlap.of_task(task("d", "Count the lines."))


def test_a_preamble_that_many_held_out_tasks_have_is_no_overlap(make_task):
    tasks = [make_task({"instruction.md": f"{LONG} Case {name}."}, name=name) for name in "abcd"]
    assert not Overlap(tasks[:3]).of_task(tasks[3])
    assert Overlap(tasks[:3]).of_text(tasks[0].instruction)


def test_instances_of_a_built_in_family_are_no_overlap_for_sharing_their_wording(tmp_path):
    train, test = (
        [read_task(write_task(draft, tmp_path)) for draft in generate(12, 0, split, ["listed-delete"])]
        for split in ("train", "test")
    )
    overlap = Overlap(test[:2], 4)
    assert not any(map(overlap.of_task, train))
    assert all(map(overlap.of_task, test[:2]))
