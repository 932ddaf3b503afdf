import asyncio
import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from scripted import episode
from termrise.configs.model import ModelConfig
from termrise.configs.rpr_parts import CriticConfig
from termrise.configs.stages import RprConfig
from termrise.training.algorithms.advantages import explained_variance, turn_gae
from termrise.training.algorithms.batch import Batch
from termrise.training.algorithms.update import update_actor, update_critic
from termrise.training.models.actor import Actor, load_model
from termrise.training.models.critic import Critic
from termrise.training.models.hardware import Hardware
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import Segment
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.in_process import InProcessSampler
from tiny_models import actor_from

CONFIG, FULL = RprConfig(kind="rpr"), ModelConfig(name="tiny")
EPISODES = [
    episode([5, 6, 7], [8, 9], [10], [11, 12, 13]),
    episode([20, 21], [22]),
    episode([5, 6, 7], [8, 14], [10, 15], [11]),
    episode([5, 6, 7], [8, 9], [10], [11, 12, 13]),
    episode([5, 6, 7], [8]),
]


def batch_of(episodes, budget=64, shared=True):
    return Batch(episodes, Packer(budget, torch.device("cpu"), share_prefixes=shared))


def learner(model, lr=1e-2):
    return Learner(
        model, Hardware(torch.device("cpu"), torch.float32), [{"params": model.parameters(), "lr": lr}], 0.0, 1e9
    )


def on_policy(actor, episodes, budget=64, shared=True):
    batch = batch_of(episodes, budget, shared)
    batch.sampler_logprobs = logprobs(actor, batch)
    return batch


def logprobs(actor, batch):
    return batch.predict(lambda pack: actor(pack)[0])


def plain_logprobs(model, segment):
    ids = torch.tensor(segment.ids).long()
    every = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(-1, ids[1:, None])[:, 0]
    return every[torch.tensor(segment.generated[1:])]


@pytest.mark.parametrize("activations", ["keep", "recompute", "offload"])
@pytest.mark.parametrize(("budget", "shared"), [(0, False), (9, True), (64, True), (64, False)])
def test_the_gradient_is_the_plain_one_for_any_packing(tiny, tiny_folder, cpu, budget, shared, activations):
    advantages = torch.linspace(-1, 1, 15)
    reference = load_model(str(tiny_folder), torch.float32)
    parts = zip(EPISODES, advantages.split(batch_of(EPISODES).lengths), strict=True)
    torch.stack([-(plain_logprobs(reference, e.segments[0]) * a).mean() for e, a in parts]).mean().backward()

    actor, gradients = Actor(tiny, cpu, activations=activations), {}
    for name, parameter in tiny.named_parameters():
        parameter.register_post_accumulate_grad_hook(lambda p, name=name: gradients.update({name: p.grad.clone()}))
    update_actor(learner(actor), on_policy(actor, EPISODES, budget, shared), advantages, None, CONFIG)
    for name, parameter in reference.named_parameters():
        torch.testing.assert_close(gradients[name], parameter.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("shared", "tokens"), [(True, 13), (False, 28)])
def test_a_shared_prefix_is_packed_once(shared, tokens):
    (minibatch,) = batch_of(EPISODES, shared=shared).minibatches(1)
    assert [len(pack.ids) for pack in minibatch.packs] == [tokens]


@pytest.mark.parametrize("activations", ["keep", "recompute", "offload"])
def test_many_turns_keep_no_copies_of_their_prefixes_and_have_the_same_gradient(activations, tiny, cpu, monkeypatch):
    def size_of(tensor):
        return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes()}

    def run():
        sizes = {}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.update(size_of(t)) or t, lambda t: t):
            total = actor(pack)[0].sum()
        tiny.zero_grad()
        total.backward()
        return sum(sizes.values()), [parameter.grad for parameter in tiny.parameters()]

    actor = Actor(tiny, cpu, activations=activations)
    (pack,) = next(batch_of([episode([5] * (100 + turn), [6, 7]) for turn in range(40)], 999).minibatches(1)).packs
    copied, expected = run()
    monkeypatch.setattr("termrise.training.models.attention._MOST_COPIED_TOKENS", 0)
    kept, gradients = run()
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-3)
    assert activations != "keep" or kept < copied


def test_recomputing_keeps_only_each_layers_input(tiny_folder, cpu):
    def kept(activations):
        actor, sizes = Actor(actor_from(tiny_folder, cpu), cpu, activations=activations), []
        (minibatch,) = batch_of([episode([5] * 300, [6])]).minibatches(1)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            actor(next(iter(minibatch.packs)))
        return sum(size for size in sizes if size % 300 == 0)

    assert kept("keep") > 5 * kept("recompute")
    assert kept("recompute") - kept("offload") == 2 * 300 * 32


def test_logits_are_made_only_for_generated_tokens_in_chunks_with_the_plain_gradient(tiny, cpu, monkeypatch):
    def counted(hidden, *head):
        rows.append(len(hidden))
        return torch.nn.functional.linear(hidden, *head)

    rng, rows, trained = random.Random(0), [], [tiny.lm_head.weight, tiny.model.norm.weight]
    long = episode(rng.choices(range(99), k=400), rng.choices(range(99), k=600))
    expected = plain_logprobs(tiny, long.segments[0])
    monkeypatch.setattr("termrise.training.models.architecture.linear", counted)
    (pack,) = next(batch_of([long]).minibatches(1)).packs
    ours = Actor(tiny, cpu)(pack)[0]
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)
    assert rows == [128] * 4 + [88]
    torch.testing.assert_close(*(torch.autograd.grad(each.mean(), trained) for each in (ours, expected)))


@pytest.mark.parametrize("minibatches", [1, 2])
def test_episodes_without_an_advantage_are_passed_over_and_the_update_is_the_same(tiny, cpu, minibatches):
    advantages, results = torch.tensor([0.0] * 6 + [1.0] * 3 + [0.0] * 6), []
    for loss in ("ppo", "termrise.training.algorithms.losses:ppo"):  # a user's loss may need every episode
        actor, config = Actor(copy.deepcopy(tiny), cpu), CONFIG.model_copy(update={"minibatches": minibatches})
        config = config.model_copy(update={"loss": loss})
        result = update_actor(learner(actor), on_policy(actor, EPISODES), advantages, None, config)
        scored = [bool(own.all()) for own in result.scored.split(batch_of(EPISODES).lengths)]
        results.append((scored, [result.update.loss, result.update.grad_norm]))
    (scored, update), (every, expected) = results
    assert (scored, every) == ([True, False, True, minibatches == 2, False], [True] * 5)
    assert update == pytest.approx(expected, rel=1e-4)


def test_sampler_and_trainer_agree_despite_dropout_and_generation_config(tiny, cpu):
    sampler = InProcessSampler(copy.deepcopy(tiny), 64, False)
    reply = asyncio.run(sampler.sample(Request([5, 6], 12, frozenset(), 0.6, 1.0, 0)))
    sampled = episode([5, 6])
    batch = batch_of([replace(sampled, segments=(Segment((*sampled.segments[0].spans, reply)),))] * 2)
    config = CONFIG.model_copy(update={"minibatches": 2, "ratio_min": 0.999, "ratio_max": 1.001})
    result = update_actor(learner(Actor(tiny.train(), cpu, 0.6), lr=0), batch, torch.ones(24), None, config)
    torch.testing.assert_close(result.old_logprobs, batch.sampler_logprobs, atol=1e-4, rtol=0)
    assert (result.clip_fraction, result.update.loss) == (0, pytest.approx(-1, abs=1e-4))


def test_ppo_raises_the_probability_of_a_rewarded_reply(tiny, cpu):
    episodes = [episode([5, 6], [30, 31]), episode([5, 6], [40, 41])]
    actor, critic = learner(Actor(tiny, cpu), 1e-3), learner(Critic.start(tiny, 1, cpu, FULL))
    before = logprobs(actor.model, batch_of(episodes)).view(2, 2).sum(1)
    for _ in range(15):
        batch = on_policy(actor.model, episodes)
        values = batch.predict(critic.model)
        results = [turn_gae(v, [2], reward, 1, 1) for v, reward in zip(values.split(2), (1.0, 0.0), strict=True)]
        advantages, targets = map(torch.cat, zip(*results, strict=True))
        update_critic(critic, batch, values, targets, CriticConfig())
        update_actor(actor, batch, advantages, None, CONFIG)
    gain = logprobs(actor.model, batch).view(2, 2).sum(1) - before
    assert gain[0] > 1 > gain[1]
    assert explained_variance(values, targets) > 0.3


def test_later_minibatches_are_clipped_and_kl_pulls_back(tiny, cpu):
    actor = Actor(tiny, cpu)
    batch = on_policy(actor, EPISODES[:1] * 4)
    start = batch.sampler_logprobs
    config = CONFIG.model_copy(update={"minibatches": 4, "ratio_max": 1.01})
    assert update_actor(learner(actor), batch, torch.ones(20), None, config).clip_fraction > 0.5
    pulled, config = learner(actor, 1e-3), CONFIG.model_copy(update={"kl_coef": 1.0})
    kl = [update_actor(pulled, batch, torch.zeros(20), start, config).kl for _ in range(5)]
    assert kl[-1] < kl[0]


@pytest.mark.parametrize("advantage", [0.0, float("nan"), float("inf")])
def test_a_step_without_a_usable_gradient_is_skipped_and_counted(tiny, cpu, advantage):
    actor, before = Actor(tiny, cpu), copy.deepcopy(tiny.state_dict())
    result = update_actor(learner(actor), on_policy(actor, EPISODES), torch.full([15], advantage), None, CONFIG)
    assert (result.update.skipped_steps, result.update.loss) == (1, None)
    torch.testing.assert_close(tiny.state_dict(), before, atol=0, rtol=0)


def test_a_tiny_update_survives_under_bf16(tiny, cpu):
    actor, before = Actor(tiny, replace(cpu, dtype=torch.bfloat16)), tiny.model.norm.weight.clone()
    update_actor(learner(actor, 1e-6), on_policy(actor, EPISODES), torch.ones(15), None, CONFIG)
    assert (tiny.model.norm.weight != before).all()


@pytest.fixture
def critic(tiny, cpu):
    critic = Critic.start(tiny, 1, cpu, FULL)
    torch.nn.init.normal_(critic.head.weight)
    return critic


def test_a_tokens_value_is_read_before_that_token(critic):
    one, other = batch_of([episode([5], [6, 7, 8]), episode([5], [6, 9, 8])], 0).predict(critic).view(2, 3)
    assert one[:2].tolist() == other[:2].tolist()
    assert one[2] != other[2]


def test_observations_and_segment_breaks_do_not_enter_gae():
    whole = episode([1], [2, 3], [4] * 50, [5, 6], [7], [8, 9])
    split = replace(whole, segments=(*episode([1], [2, 3]).segments, *episode([9], [5, 6], [7] * 9, [8, 9]).segments))
    values = torch.tensor([0.2, 0.3, 0.5, 0.4, 0.6, 0.8])
    for turn_lengths in batch_of([whole, split]).turn_lengths:
        assert turn_gae(values, turn_lengths, 1, 0.9, 0.8)[0][2] == pytest.approx(0.328)


def test_a_saved_critic_gives_the_same_values_and_shares_nothing_with_the_actor(critic, tiny, cpu, tmp_path):
    critic.write(tmp_path / "critic")
    for parameter in tiny.parameters():
        parameter.data.zero_()
    values = [
        batch_of(EPISODES).predict(model) for model in (critic, Critic.load(tmp_path / "critic", tiny, cpu, FULL))
    ]
    assert values[0].std() > 0
    assert np.array_equal(*values)
    assert tiny.config.num_hidden_layers == 2


@pytest.mark.parametrize(("advantage", "masked"), [(-1.0, 1), (1.0, 0)])
def test_the_trust_region_masks_stale_tokens_that_have_moved_their_advantages_way(advantage, masked, tiny, cpu):
    batch = batch_of([episode([5, 6], [30, 31])])  # whose sampler was sure of tokens that are unlikely now
    config = CONFIG.model_copy(update={"trust_region": 0.2})
    result = update_actor(learner(Actor(tiny, cpu), lr=0), batch, torch.full((2,), advantage), None, config)
    assert (result.clip_fraction, result.update.skipped_steps) == (masked, masked)
