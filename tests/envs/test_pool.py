from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from termrise.configs.errors import UserError
from termrise.configs.tasks import TasksConfig
from termrise.envs.pool.pool import Pool
from termrise.envs.pool.sources import read_sources
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.write import write_task


@pytest.fixture
def make_pool(make_task):
    task = make_task()
    tasks = [replace(task, name=f"{family}{index}", family=family) for family in "abcd" for index in range(10)]
    return lambda: Pool(tasks, {task.name: 2 for task in tasks})


def names(tasks):
    return [task.name for task in tasks]


def test_an_epoch_holds_every_task_once_with_families_mixed_in_a_new_order(make_pool):
    pool = make_pool()
    batches = [pool.draw(8, seed) for seed in range(10)]
    first, second = (names(task for batch in part for task in batch) for part in (batches[:5], batches[5:]))
    assert len(set(first)) == len(set(second)) == 40
    assert first != second
    assert all(len({task.family for task in batch}) == 4 for batch in batches)


def test_a_batch_may_be_larger_than_the_pool(make_pool):
    assert set(Counter(names(make_pool().draw(80, 0))).values()) == {2}


def test_weights_set_the_families_shares(make_pool):
    assert Counter(task.family for task in make_pool().draw(8, 0, {"a": 3, "b": 1})) == {"a": 6, "b": 2}


def test_a_weighted_draw_may_exceed_the_pool_and_leaves_later_batches_mixed(make_pool):
    pool = make_pool()
    assert Counter(task.family for task in pool.draw(260, 0, {"a": 25, "b": 1})) == {"a": 250, "b": 10}
    assert len({task.family for task in pool.draw(8, 1)}) == 4


def test_a_restored_pool_goes_on_as_the_first_would(make_pool, tmp_path):
    pool, restored = make_pool(), make_pool()
    task = pool.draw(13, 0)[0]
    for outcome, helped in (("pass", False), ("fail", False), ("error", False), ("pass", True)):
        pool.record(task, outcome, helped)
    pool.save(tmp_path / "pool.json")
    restored.restore(tmp_path / "pool.json")
    assert names(restored.draw(30, 1)) == names(pool.draw(30, 1))
    assert restored.recent(task.family) == (1, 2)


def test_a_folder_is_split_by_lineage_and_stays_so_as_it_grows(make_task):
    def add(lineages):
        for lineage in lineages:
            for child in "xy":
                task = make_task({"task.toml": f"[metadata]\nlineage = 'l{lineage}'"}, name=f"{lineage}{child}")
        tasks = read_sources(TasksConfig(path=str(task.path.parent), validation_share=0.2), Path()).tasks
        return [{task.lineage for task in tasks[split]} for split in ("train", "validation", "test")]

    small, large = add(range(30)), add(range(30, 60))
    assert sum(map(len, large)) == len(set().union(*large)) == 60
    assert all(before and before <= after for before, after in zip(small, large, strict=True))


def test_a_named_test_folder_is_kept_out_of_training(make_task):
    held_out, other = make_task(name="test/a"), make_task(name="b")
    sources = read_sources(TasksConfig(path=str(other.path.parent), test_path=str(held_out.path.parent)), Path())
    assert (names(sources.tasks["train"]), names(sources.tasks["test"])) == (["b"], ["a"])


def test_unrelated_tasks_may_share_a_folder_name(make_task):
    train, test = make_task(name="train/1"), make_task({"instruction.md": "Another."}, name="test/1")
    assert read_sources(TasksConfig(path=str(train.path), test_path=str(test.path)), Path()).counts() == {
        "train": 1,
        "test": 1,
    }


def test_generated_tasks_that_are_held_out_are_not_generated_again_for_training(tmp_path):
    held_out = {write_task(draft, tmp_path).name for draft in generate(3, 0, "train")}
    drafts = read_sources(TasksConfig(test_path=str(tmp_path), builtin={"train": 5, "test": 1}), Path()).drafts["train"]
    assert len(drafts) == 2
    assert held_out.isdisjoint(names(drafts))


def test_a_single_task_cannot_be_both_trained_and_tested_on(make_task):
    with pytest.raises(UserError, match="no task is left to test on"):
        read_sources(TasksConfig(path=str(make_task().path)), Path())
