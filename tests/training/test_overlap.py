"""Overlapped PPO, with a real tiny model as the sampler."""

import asyncio
from contextlib import closing

import pytest
import torch

from scripted import ScriptedSampler, read_lines
from termrise.configs.schema import RolloutConfig
from termrise.training.models.actor import load_model
from termrise.training.models.weights import Weights
from termrise.training.ranks import Ranks
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.sampler import Request
from termrise.training.rollout.stream import Rollouts
from termrise.training.samplers.in_process import InProcessSampler
from termrise.training.stages.rpr.queue import RolloutQueue
from tiny_models import disturb, logprob_gaps, with_reply

PPO = ["stages=[{kind: rpr, steps: 5, tasks_per_step: 2, actor_lr: 0.001, reward: 'scripted:effort', gamma: 0.9}]"]
CRITIC = "stages.0.critic={cold_start: true, warmup_steps: 0, calibration_steps: 0}"


@pytest.mark.parametrize("bound", [0, 1, 2])
def test_no_token_is_staler_than_the_bound_and_no_episode_is_dropped(bound, train, easy_recipe, tmp_path, monkeypatch):
    def after_all_rollouts(queue, number, original=RolloutQueue.collect):
        """The slowest trainer there can be, which makes every episode as stale as is allowed."""
        episodes = original(queue, number)
        for _, future in queue._under_way:
            future.result()
        return episodes

    monkeypatch.setattr(RolloutQueue, "collect", after_all_rollouts)
    train(easy_recipe, *PPO, CRITIC, f"stages.0.max_staleness={bound}")
    rows = [row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["phase"] == "ppo"]
    assert [row["staleness"] for row in rows] == [min(step, bound) for step in range(5)]
    assert [row["episodes"] for row in rows] == [2] * 5
    episodes = read_lines(tmp_path / "run/stages/rpr-1/episodes.jsonl")
    oldest = [min(min(span.get("versions", [9])) for span in row["segments"][0]) for row in episodes]
    assert oldest == [max(0, step - bound) for step in range(5) for _ in range(2)]


def test_a_reply_goes_on_under_new_weights_and_each_token_has_its_version(tiny, tiny_folder, cpu):
    old = load_model(str(tiny_folder), torch.float32)
    sampler = InProcessSampler(load_model(str(tiny_folder), torch.float32), 256, False)
    disturb(tiny)

    async def run():
        reply = asyncio.create_task(sampler.sample(Request([5, 6], 60, frozenset(), 1.0, 1.0, 0)))
        while not (sampler._active and sampler._active[0].logprobs):
            await asyncio.sleep(0)
        sampler.load(Weights(tiny, cpu.ranks), sampler.version + 1)
        return await reply

    reply = asyncio.run(run())
    assert set(reply.versions) == {0, 1}
    for version, model in enumerate((old, tiny)):
        assert logprob_gaps(model, [with_reply([5, 6], reply)], cpu)[reply.versions == version].max() < 1e-3


def test_submissions_share_the_concurrency_and_the_earlier_goes_first(template):
    started, running, most = [], set(), []

    async def work(item):
        started.append(item)
        running.add(item)
        most.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(item)
        return -item

    policy = TokenPolicy(ScriptedSampler(template.tokenizer, []), template, 64)
    with closing(Rollouts(RolloutConfig(concurrency=3), policy, None, Ranks())) as rollouts:
        first, second = (rollouts.map(work, items, lambda: None) for items in (range(7), range(7, 12)))
        assert second.result() + first.result() == [-item for item in (*range(7, 12), *range(7))]
    assert (started, max(most)) == (list(range(12)), 3)
