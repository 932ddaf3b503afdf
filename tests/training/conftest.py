from contextlib import ExitStack, closing
from functools import partial

import pytest

from scripted import ScriptedSampler
from stages import context_of, solver
from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import Recipe, RolloutConfig
from termrise.envs.pool.pool import Pool
from termrise.envs.wrappers.stack import open_env
from termrise.training.ranks import Ranks
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.stream import Rollouts
from termrise.training.rollout.template import ChatTemplate


@pytest.fixture
def play(tokenizer, make_task):
    def play(replies, task=None, tokenizer=tokenizer, delay_s=0.0, job=(), sampling=None, **settings):
        sampler, config = ScriptedSampler(tokenizer, replies, delay_s), RolloutConfig(**settings)
        policy = TokenPolicy(sampler, ChatTemplate(tokenizer, config), config.max_context_tokens)
        with closing(Rollouts(config, policy, partial(open_env, config=SandboxConfig()), Ranks())) as rollouts:
            (episode,) = rollouts.submit([Job(task or make_task(), 0, sampling or Sampling(1.0), *job)]).result()
        return episode, sampler

    return play


@pytest.fixture
def make_context(tmp_path, make_task, tokenizer, tiny_folder, cpu):
    def make(stage, replies=solver, tokenizer=tokenizer, held_out=(), tasks=(), folder=tmp_path, **keys):
        recipe = Recipe(model={"name": str(tiny_folder)}, stages=[stage], wandb={"mode": "disabled"}, **keys)
        files = {
            "task.toml": "[metadata]\nhints = ['echo']",
            "solution/solve.sh": "printf %s done >out.txt # reference",
        }
        template = ChatTemplate(tokenizer, recipe.rollout)
        policy = TokenPolicy(ScriptedSampler(tokenizer, replies), template, recipe.rollout.max_context_tokens)
        rollouts = stack.enter_context(
            closing(Rollouts(recipe.rollout, policy, partial(open_env, config=recipe.sandbox), cpu.ranks))
        )
        tasks = tasks or [make_task(files)]
        pool = Pool(tasks, {task.name: 0 for task in tasks}, recipe.pool)
        return context_of(recipe, folder, cpu, rollouts, pool, held_out)

    with ExitStack() as stack:
        yield make
