import asyncio
import copy
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from termrise.training.models.architecture import has_plain_attention
from termrise.training.models.weights import Weights
from termrise.training.ranks import Ranks
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.in_process import InProcessSampler, choose


def small(kind, **settings):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
    }
    config = AutoConfig.for_model(kind, vocab_size=100, num_hidden_layers=2, initializer_range=0.3, **sizes, **settings)
    return AutoModelForCausalLM.from_config(config).eval()


def request(ids, seed=0, max_tokens=6, stop_ids=()):
    return Request(list(ids), max_tokens, frozenset(stop_ids), 0.7, 1.0, seed)


def sample(sampler, requests):
    async def run():
        return await asyncio.gather(*map(sampler.sample, requests))

    return asyncio.run(run())


def plain_logprobs(model, context, reply):
    with torch.no_grad():
        logits = model(torch.tensor([context + reply.ids.tolist()])).logits[0, len(context) - 1 : -1]
    return (logits / 0.7).log_softmax(-1)[range(len(reply.ids)), reply.ids.tolist()].tolist()


@pytest.mark.parametrize(
    ("kind", "settings", "shared", "cache_tokens"),
    [
        ("llama", {}, True, 4096),
        ("llama", {}, True, 120),
        ("qwen3", {}, True, 4096),
        ("mistral", {"sliding_window": 8}, False, 4096),
    ],
)
def test_logprobs_equal_a_plain_forward_across_turns_shared_prefixes_and_evictions(
    kind, settings, shared, cache_tokens
):
    model, rng = small(kind, **settings), random.Random(0)
    assert has_plain_attention(model) == shared
    sampler = InProcessSampler(copy.deepcopy(model), cache_tokens, lockstep=False)
    contexts = [list(range(20)) + rng.choices(range(3), k=rng.randint(0, 9)) for _ in range(20)]
    for turn in range(3):
        replies = sample(sampler, [request(context, seed + turn) for seed, context in enumerate(contexts)])
        for context, reply in zip(contexts, replies, strict=True):
            assert reply.logprobs.tolist() == pytest.approx(plain_logprobs(model, context, reply), abs=1e-3)
            context += [*reply.ids.tolist(), 7, 8]


def test_a_prompt_longer_than_one_prefill_step():
    model, context = small("llama"), random.Random(0).choices(range(100), k=1500)
    replies = sample(InProcessSampler(copy.deepcopy(model), 4096, False), [request(context), request(context, 1)])
    for reply in replies:
        assert reply.logprobs.tolist() == pytest.approx(plain_logprobs(model, context, reply), abs=1e-3)


def test_long_common_prefixes_of_several_kinds():
    model, rng = small("qwen3"), random.Random(0)
    one, other = (rng.choices(range(100), k=400) for _ in range(2))
    prefixes = [one, one, one[:150], one[:380], other, other, other, other[:5], []]
    contexts = [prefix + rng.choices(range(100), k=rng.randint(1, 200)) for prefix in prefixes * 2] + [one, one]
    replies = sample(InProcessSampler(copy.deepcopy(model), 8192, False), list(map(request, contexts, range(99))))
    for context, reply in zip(contexts, replies, strict=True):
        assert reply.logprobs.tolist() == pytest.approx(plain_logprobs(model, context, reply), abs=1e-3)


def test_new_weights_replace_the_cache_and_raise_the_version():
    model, context = small("llama"), list(range(10))
    sampler = InProcessSampler(copy.deepcopy(model), 256, False)
    (before,) = sample(sampler, [request(context)])
    with torch.no_grad():
        model.model.layers[0].self_attn.v_proj.weight.neg_()
    sampler.load(Weights(model, Ranks()), sampler.version + 1)
    (after,) = sample(sampler, [request(context)])
    assert (set(before.versions), set(after.versions)) == ({0}, {1})
    assert after.logprobs.tolist() == pytest.approx(plain_logprobs(model, context, after), abs=1e-3)


def test_a_reply_depends_on_its_seed_alone_and_ends_at_a_stop_token():
    sampler = InProcessSampler(small("llama"), 256, False)
    (alone,) = sample(sampler, [request([1, 2], seed=5)])
    other, among, stopped = sample(
        sampler, [request([1, 2], 6), request([1, 2], 5), request([1, 2], 5, stop_ids=alone.ids[:1])]
    )
    assert among.ids.tolist() == alone.ids.tolist() != other.ids.tolist()
    assert stopped.ids.tolist() == alone.ids[:1].tolist()


def test_a_failing_step_reaches_its_caller_and_the_sampler_works_on():
    sampler = InProcessSampler(small("llama"), 256, False)
    with pytest.raises(IndexError):
        sample(sampler, [request([100_000])])
    assert len(sample(sampler, [request([1])])[0].ids) == 6


@pytest.mark.parametrize(("top_p", "expected"), [(1.0, [0.1, 0.6, 0.3]), (0.8, [0, 2 / 3, 1 / 3])])
def test_tokens_follow_the_distribution(top_p, expected):
    rows = 3000
    logits = 2 * torch.tensor([0.1, 0.6, 0.3]).log().expand(rows, 3)
    tokens, logprobs = choose(logits, torch.full([rows], 2.0), torch.full([rows], top_p), torch.arange(rows) / rows)
    assert (tokens.bincount() / rows).tolist() == pytest.approx(expected, abs=1e-3)
    assert logprobs.exp().tolist() == pytest.approx([expected[token] for token in tokens], abs=1e-5)
