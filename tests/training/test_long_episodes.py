"""What is stored and computed of an episode grows with its turns, and not with their square."""

import itertools
import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from scripted import episode
from termrise.configs.stages import SftConfig
from termrise.envs.storage import append_records
from termrise.envs.trajectory import Turn
from termrise.training.algorithms.batch import sample_of
from termrise.training.models import attention
from termrise.training.models.actor import Actor, load_model
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import Episode
from termrise.training.rollout.journal import Journal
from termrise.training.rollout.metrics import episode_metrics
from termrise.training.rollout.on_disk import left_on_disk
from termrise.training.stages.sft.examples import examples_of, read_samples, without_repeats
from termrise.training.stages.sft.trainer import _epochs
from tiny_models import actor_from, save_tiny

TOKENS = st.lists(st.integers(1, 2), min_size=1, max_size=6)


def of_segments(conversations):
    return replace(episode([1]), segments=tuple(episode(*parts).segments[0] for parts in conversations))


def spans(played):
    return [[(span.kind, span.ids.tolist()) for span in segment.spans] for segment in played.segments]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(TOKENS, min_size=2, max_size=4), min_size=1, max_size=5), st.randoms())
def test_segments_come_back_whole_from_the_record_and_the_sft_file(tmp_path_factory, conversations, rng):
    played, path = of_segments(conversations), tmp_path_factory.mktemp("sft") / "sft.jsonl"
    assert spans(Episode.from_record(json.loads(json.dumps(played.record())))) == spans(played)
    pairs = list(zip(examples_of([played] * 2), played.segments * 2, strict=True))
    pairs = rng.sample(pairs, rng.randint(1, len(pairs)))  # as a stage of the user's may filter and shuffle them
    append_records(path, without_repeats(row for row, _ in pairs))
    stored = [tokens for sample in read_samples(path) for tokens in sample.read()]
    np.testing.assert_equal(stored, [(segment.ids, segment.generated) for _, segment in pairs])


def test_a_context_that_is_rewritten_every_turn_is_stored_once():
    played = of_segments([[list(range(10 * turn)), [999, 10 * turn]] for turn in range(1, 51)])
    assert sum(len(span["ids"]) for segment in played.record()["segments"] for span in segment) == 500 + 2 * 50
    assert sum(len(row["input_ids"]) for row in without_repeats(examples_of([played]))) == 500 + 2 * 50


def test_segments_longer_than_the_budget_still_share_their_prefixes(cpu):
    played = of_segments([[[7] * (10 * turn), [999, 8]] for turn in range(3, 51)])
    (pack,) = Packer(16, cpu.device, context=600)([sample_of(played)])
    assert len(pack.ids) == 500 + 48
    assert max(len(pack.ids) for pack in Packer(16, cpu.device, context=520)([sample_of(played)])) <= 520


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_5"])
@pytest.mark.parametrize("seed", range(3))
def test_any_tree_of_segments_has_the_gradient_of_transformers_own_passes(kind, seed, cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("termrise.training.models.attention._MOST_COPIED_TOKENS", 8)
    monkeypatch.setattr("termrise.training.models.recurrence._MOST_PIECE_TOKENS", 11)
    rng, folder = random.Random(seed), save_tiny(kind, tmp_path)
    played = of_segments([[rng.choices([5, 6], [9, 1], k=rng.randint(1, 9)) for _ in range(4)] for _ in range(8)])
    model, plain = actor_from(folder, cpu).train(), load_model(folder, torch.float32)
    (pack,) = Packer(999, cpu.device)([sample_of(played)])
    assert len(set(pack.runs.forks)) > 2
    Actor(model, cpu)(pack)[0].sum().backward()
    for segment in played.segments:
        ids = torch.tensor(segment.ids[None]).long()
        labels = ids.masked_fill(torch.tensor(~segment.generated), -100)
        (-plain(ids, labels=labels, use_cache=False).loss * segment.generated.sum()).backward()
    gradients = [{name: p.grad for name, p in each.named_parameters()} for each in (model, plain)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)


def test_the_gpus_one_call_of_attention_is_given_each_runs_bounds(monkeypatch):
    def flash(query, key, value, of_queries, of_keys, most_queries, most_keys, *, scale, window_size, enable_gqa):
        """What the kernel is documented to compute."""
        assert (most_queries, most_keys, of_keys.dtype, window_size) == (4, 6, torch.int32, (-1, 0))
        rows, columns = torch.arange(len(query)), torch.arange(len(key))
        run = torch.bucketize(rows, of_queries, right=True)
        mask = (columns >= of_keys[run - 1, None]) & (columns <= (rows + of_keys[run] - of_queries[run])[:, None])
        parts = (part.transpose(0, 1) for part in (query, key, value))
        return scaled_dot_product_attention(*parts, mask, scale=scale, enable_gqa=enable_gqa).transpose(0, 1)

    monkeypatch.setattr(attention, "varlen_attn", flash)
    inputs = torch.randn(9, 4, 8), torch.randn(13, 2, 8), torch.randn(13, 2, 8), [4, 2, 3], [4, 6, 3], 0.3
    torch.testing.assert_close(attention._variable_length(*inputs), attention._run_by_run(*inputs))


def test_an_episode_in_the_journal_is_small_and_reads_back_whole(tmp_path):
    played = episode(list(range(5000)), [1, 2], list(range(5000)), [3])
    played = replace(played, trajectory=replace(played.trajectory, turns=(Turn("ls", ("ls",), "é" * 9000, True),)))
    journal = Journal(tmp_path, False, lambda: 0)
    rows = [journal.keep("batch", index, played.record()) for index in range(3)]
    assert journal.recall("batch", {0, 1, 2}, lambda _, row: row) == dict(enumerate(rows))
    small = pickle.loads(sent := pickle.dumps(left_on_disk(played, rows[1])))
    assert len(sent) < 1500
    assert (small.record(), small.atif("m"), small.trajectory.failed_turns) == (played.record(), played.atif("m"), 1)
    rows[1].path.unlink()
    unread = left_on_disk(played, rows[2])
    assert (unread.trainable, episode_metrics([unread])) == (True, episode_metrics([played]))


@pytest.mark.parametrize(("keys", "sizes"), [({"batch_size": 3}, [3, 3, 1]), ({"batch_tokens": 250}, [2, 2, 2, 1])])
def test_sft_batches_hold_whole_conversations_by_number_or_by_tokens(keys, sizes, tmp_path):
    played = of_segments([[[7] * (10 * turn), [999, 8]] for turn in range(1, 11)])
    append_records(tmp_path / "sft.jsonl", without_repeats(examples_of([played] * 7)))
    samples = read_samples(tmp_path / "sft.jsonl")
    assert [(sample.tokens, sample.generated) for sample in samples] == [(120, 20)] * 7
    first, second = _epochs(samples, SftConfig(epochs=2, **keys), 0)
    assert (list(map(len, first)), sorted(itertools.chain(*first)), first == second) == (sizes, list(range(7)), False)
