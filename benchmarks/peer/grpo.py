"""TRL's side: GRPOTrainer, with a `rollout_func` that plays termrise's tasks."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from termrise.configs.plugins import resolve
from termrise.configs.scale import VllmConfig
from termrise.configs.schema import Recipe
from termrise.configs.stages import RprConfig
from termrise.envs.pool.pool import Pool
from termrise.envs.seeds import derive_seed
from termrise.envs.storage import stamped
from termrise.envs.tasks.task import Task
from termrise.envs.wrappers.stack import open_env
from termrise.rewards.divisors import Divisors
from termrise.rewards.functions import REWARDS
from termrise.training.models.actor import load_model
from termrise.training.models.architecture import freeze_bottom, text_backbone
from termrise.training.models.hardware import Hardware
from termrise.training.models.weights import Weights
from termrise.training.rollout.episode import Episode
from termrise.training.rollout.examples import demonstrate
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.scaffolds import StateMachine
from termrise.training.rollout.stream import Rollouts
from termrise.training.samplers.local import load_template
from termrise.training.samplers.vllm.sampler import open_vllm

from ..against_vllm import VLLM_PYTHON
from .generation import ContinuousSampler, GenerateSampler


@dataclass(frozen=True)
class Setup:
    model: str
    algorithm: RprConfig
    """The batch, reward, temperature and optimizer, as termrise would take them."""
    moments_s: Sequence[float]
    """A checkpoint is saved after the step that passes each. The last ends the training."""
    helped: int = 0
    """How many of a task's rollouts get hints and examples."""
    engine: str = "generate"
    """What samples: `generate`, `continuous` or `vllm`."""
    micro_batch: int = 4
    """TRL sorts a step's rows by length, so a small one holds little padding."""


class Player:
    """The `rollout_func`. A prompt is a task's name, and comes once for each of the task's rollouts."""

    def __init__(
        self, setup: Setup, pool: Pool, rollouts: Rollouts[TokenPolicy], hardware: Hardware, seed: int
    ) -> None:
        self._setup, self._pool, self._rollouts, self._hardware, self._seed = setup, pool, rollouts, hardware, seed
        self._reward = resolve(setup.algorithm.reward, REWARDS, "reward")
        self._divisors = Divisors(pool.checks_by_family, setup.algorithm.divisors)
        self._examples = demonstrate(rollouts.protocol, lambda _, hints: StateMachine(hints))
        self.episodes: list[Episode] = []
        self.metrics: dict[str, float] = {}

    def __call__(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        started, size = time.monotonic(), self._setup.algorithm.rollouts_per_task
        self._rollouts.policy.sampler.load(
            Weights(trainer.model, self._hardware.ranks), self._rollouts.policy.sampler.version + 1
        )
        jobs = [self._job(name, trainer.state.global_step, index) for index, name in enumerate(prompts)]
        self.episodes = episodes = self._rollouts.submit(jobs).result()
        rewards = [
            self._reward(e.trajectory.verdict, self._divisors.of(e.trajectory.family)) if e.trainable else None
            for e in episodes
        ]
        rows = []
        for index, episode in enumerate(episodes):  # a group of equal rewards has no gradient, and is cut to one token
            flat = len(set(rewards[index - index % size :][:size]) - {None}) < 2
            rows.append(_row(episode) if episode.trainable and not flat else _NOTHING)
        self.metrics = {
            "episodes": len(episodes),
            "errors": rewards.count(None),
            "pass_rate": fmean(episode.trajectory.verdict.success for episode in episodes),
            "reward": fmean(reward or 0 for reward in rewards),
            "reply_tokens": fmean(sum(len(span.ids) for span in episode.replies) for episode in episodes),
            "seconds/rollout": time.monotonic() - started,
        }
        columns = dict(
            zip(("prompt_ids", "completion_ids", "env_mask"), map(list, zip(*rows, strict=True)), strict=True)
        )
        return {**columns, "logprobs": None, "earned": rewards}

    def _job(self, name: str, step: int, index: int) -> Job:
        task, algorithm = self._pool.task(name), self._setup.algorithm
        plain = task, derive_seed(self._seed, step, index), Sampling(algorithm.temperature)
        if index % algorithm.rollouts_per_task < self._setup.helped:
            return Job(*plain, partial(StateMachine, task.hints), self._examples)
        return Job(*plain)


_NOTHING = [0], [0], [0]


def _row(episode: Episode) -> tuple[list[int], list[int], list[int]]:
    """The prompt, all that follows it, and which of that was generated. Help is stripped, as evaluation has none."""
    segment = episode.without_scaffolding().segments[-1]
    ids, generated = segment.ids.tolist(), segment.generated.astype(int).tolist()
    start = generated.index(1)
    return ids[:start], ids[start:], generated[start:]


def _earned(earned: list[float | None], **_: Any) -> list[float | None]:
    return earned


class _Clock(TrainerCallback):
    """Writes rows like those of termrise's `metrics.jsonl`, so that one function reads both sides' time."""

    def __init__(self, player: Player, moments_s: Sequence[float], folder: Path) -> None:
        self._player, self._due, self._folder = player, list(moments_s), folder
        self._since, self._trained_s, self._saved = time.monotonic(), 0.0, 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._log("start", {})

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self._trained_s += self._log("grpo", self._player.metrics)
        if self._trained_s >= self._due[0]:
            model.save_pretrained(self._folder / "checkpoints" / self._stage)
            self._log("checkpoint", {})
            self._due, self._saved = [moment for moment in self._due if moment > self._trained_s], self._saved + 1
            control.should_training_stop = not self._due

    @property
    def _stage(self) -> str:
        return f"checkpoint-{self._saved + 1}"

    def _log(self, phase: str, metrics: Mapping[str, float]) -> float:
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        rest = seconds - metrics.get("seconds/rollout", 0)
        with (self._folder / "metrics.jsonl").open("a") as file:
            file.write(stamped({"stage": self._stage, "phase": phase, **metrics, "seconds/other": rest}))
        return seconds


def train(
    recipe: Recipe, setup: Setup, tasks: Sequence[Task], checks: Mapping[str, int], hardware: Hardware, folder: Path
) -> None:
    """Leaves `metrics.jsonl` and `checkpoints/` in `folder`."""
    template, algorithm = load_template(recipe), setup.algorithm
    model = load_model(setup.model, torch.float32)
    for embeddings in (model.get_input_embeddings(), model.get_output_embeddings()):
        embeddings.requires_grad_(not recipe.model.freeze_embeddings)
    freeze_bottom(text_backbone(model), recipe.model.freeze_layers)
    batch = algorithm.tasks_per_step * algorithm.rollouts_per_task
    micro_batch = max(size for size in range(1, setup.micro_batch + 1) if batch % size == 0)
    renamed = hasattr(GRPOConfig, "activation_checkpointing")
    arguments = GRPOConfig(
        output_dir=str(folder),
        seed=recipe.run.seed,
        use_cpu=hardware.device.type == "cpu",
        bf16=hardware.dtype == torch.bfloat16,
        num_generations=algorithm.rollouts_per_task,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=batch // micro_batch,
        temperature=algorithm.temperature,
        loss_type="grpo",  # the mean over each episode's tokens, as in termrise
        beta=algorithm.kl_coef,
        learning_rate=algorithm.actor_lr,
        lr_scheduler_type="constant",
        weight_decay=algorithm.weight_decay,
        max_grad_norm=algorithm.max_grad_norm,
        optim="adamw_torch_fused",
        adam_beta2=0.98,  # as in termrise
        disable_dropout=True,
        max_steps=10**6,  # the clock ends it
        # These two defaults suit a GPU, and would only cost time here.
        pad_to_multiple_of=None,
        **{"activation_checkpointing" if renamed else "gradient_checkpointing": False},
        dataloader_pin_memory=False,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    tokens, make_env = recipe.rollout.max_context_tokens, partial(open_env, config=recipe.sandboxes)
    with ExitStack() as stack:
        if setup.engine == "vllm":
            served = recipe.model_copy(update={"vllm": VllmConfig(python=str(VLLM_PYTHON))})
            sampler = stack.enter_context(open_vllm(served, setup.model, template.tokenizer, tokens, hardware, folder))
        else:
            kind = ContinuousSampler if setup.engine == "continuous" else GenerateSampler
            sampler = kind(load_model(setup.model, hardware.dtype).to(hardware.device))
        policy = TokenPolicy(sampler, template, tokens)
        rollouts = stack.enter_context(closing(Rollouts(recipe.rollout, policy, make_env, hardware.ranks)))
        player = Player(setup, Pool(tasks, checks), rollouts, hardware, recipe.run.seed)
        trainer = GRPOTrainer(
            model,
            _earned,
            arguments,
            Dataset.from_dict({"prompt": [task.name for task in tasks]}),
            processing_class=template.tokenizer,
            rollout_func=player,
            callbacks=[_Clock(player, setup.moments_s, folder)],
        )
        trainer.remove_callback(PrinterCallback)
        # Without Triton, TRL's output layer also scores prompts and padding, to keep shapes fixed for other
        # accelerators. A CPU has no use for that, so it is told to pick out the completions, as it does on a GPU.
        with patch("trl.trainer.utils._use_triton", return_value=True):
            trainer.train()
