"""Advantage estimators. Every tensor is flat over generated tokens: prompts and observations are not in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...configs.errors import UserError
from ...configs.plugins import Plugin
from ...configs.stages import RprConfig
from .batch import Batch


@dataclass(frozen=True)
class Estimate:
    """Each is [tokens]. Only an estimator that uses the critic has its values, and its targets."""

    advantages: Tensor
    targets: Tensor | None = None
    values: Tensor | None = None


def gae(batch: Batch, *, values: Tensor, config: RprConfig) -> Estimate:
    """Generalised advantage estimation, with discounts between turns."""
    episodes = list(zip(values.split(batch.lengths), batch.turn_lengths, batch.rewards.tolist(), strict=True))
    advantages, targets = zip(*(turn_gae(*each, config.gamma, config.gae_lambda) for each in episodes), strict=True)
    if config.critic.gae_lambda is not None:
        targets = tuple(turn_gae(*each, config.gamma, config.critic.gae_lambda)[1] for each in episodes)
    return Estimate(torch.cat(advantages), torch.cat(targets))


def grpo(batch: Batch) -> Tensor:
    """[episodes]: each reward, standardised among the rollouts of its task."""
    return torch.cat([group_advantages(group) for group in batch.rewards.float().split(batch.group_sizes)])


def turn_gae(
    values: Tensor, turn_lengths: Sequence[int], reward: float, gamma: float, lam: float
) -> tuple[Tensor, Tensor]:
    """Advantages and critic targets, each [tokens], for one episode whose reward comes at its last token.

    values [tokens] are of the prefix before each token. Discounts apply only between turns. Within a turn the
    deltas telescope, so all of its tokens have one target.
    """
    targets = []
    target = reward
    for turn in reversed(values.split(list(turn_lengths))):
        targets.append(torch.full_like(turn, target))
        first = float(turn[0])
        target = gamma * (first + lam * (target - first))
    flat = torch.cat(targets[::-1])
    return flat - values, flat


def group_advantages(rewards: Tensor, eps: float = 1e-6) -> Tensor:
    """rewards [rollouts] of one task -> [rollouts]. Equal rewards, or a single one, give no signal."""
    if (rewards == rewards[0]).all():
        return torch.zeros_like(rewards)
    return (rewards - rewards.mean()) / (rewards.std() + eps)


def explained_variance(values: Tensor, targets: Tensor) -> float | None:
    """1 - Var(G - v) / Var(G), or None when all targets are equal."""
    spread = targets.var(correction=0)
    return float(1 - (targets - values).var(correction=0) / spread) if spread > 1e-10 else None


ESTIMATORS: dict[str, Callable[..., Tensor | Estimate]] = {"gae": gae, "grpo": grpo}


def run_estimator(estimator: Plugin, batch: Batch, values: Tensor | None, config: RprConfig) -> Estimate:
    """Runs an estimator, and gives its advantages by token. The critic's targets default to values plus advantages."""
    result = estimator(batch, values=None if values is None else values.cpu(), config=config)
    given, device = result if isinstance(result, Estimate) else Estimate(result), batch.sampler_logprobs.device

    def per_token(numbers: object) -> Tensor:
        shapes = (len(batch.episodes),), (sum(batch.lengths),)
        if not (isinstance(numbers, Tensor) and numbers.shape in shapes and numbers.isfinite().all()):
            raise UserError(
                f"{estimator.named} returned {numbers!r:.80}; make it return a tensor of finite numbers, one for each "
                f"of the {shapes[0][0]} episodes or of the {shapes[1][0]} generated tokens"
            )
        flat = numbers.detach().float().to(device)
        return flat if flat.shape == shapes[1] else flat.repeat_interleave(torch.tensor(batch.lengths, device=device))

    advantages = per_token(given.advantages)
    if values is None:
        return Estimate(advantages)
    return Estimate(advantages, values + advantages if given.targets is None else per_token(given.targets), values)
