"""PPO's formulas. Every tensor is flat over generated tokens: prompts and observations are not in it."""

from collections.abc import Sequence

import torch
from torch import Tensor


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


def clipped_policy_loss(ratio: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """[tokens] -> [tokens]"""
    return -torch.minimum(ratio * advantages, ratio.clamp(low, high) * advantages)


def importance_weights(old_logprobs: Tensor, sampler_logprobs: Tensor, cap: float) -> Tensor:
    """[tokens] -> [tokens]. Absorbs both stale weights and the sampler's numerics."""
    return (old_logprobs - sampler_logprobs).exp().clamp(max=cap)


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """[tokens] -> [tokens]. An estimate of KL(policy, reference) from sampled tokens that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(max=20)
    return log_ratio.exp() - 1 - log_ratio


def clipped_value_loss(values: Tensor, old_values: Tensor, targets: Tensor, clip: float) -> Tensor:
    """[tokens] -> [tokens]"""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum((values - targets) ** 2, (clipped - targets) ** 2)


def episode_mean_weights(lengths: Sequence[int], episodes: int) -> Tensor:
    """[tokens] weights whose sum with a loss averages over each episode's tokens, then over `episodes`."""
    counts = torch.tensor(lengths)
    return (1 / (counts * episodes)).repeat_interleave(counts)


def explained_variance(values: Tensor, targets: Tensor) -> float | None:
    """1 - Var(G - v) / Var(G), or None when all targets are equal."""
    spread = targets.var(correction=0)
    return float(1 - (targets - values).var(correction=0) / spread) if spread > 1e-10 else None
