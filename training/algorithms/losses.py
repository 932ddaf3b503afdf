"""PPO's losses. Every tensor is flat over generated tokens: prompts and observations are not in it."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...configs.stages import RprConfig


def ppo(logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, *, config: RprConfig) -> Tensor:
    """[tokens] -> [tokens]. PPO's clipped objective."""
    return clipped_policy_loss((logprobs - old_logprobs).exp(), advantages, config.ratio_min, config.ratio_max)


LOSSES: dict[str, Callable[..., Tensor]] = {"ppo": ppo}


def clipped_policy_loss(ratio: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """[tokens] -> [tokens]"""
    return -torch.minimum(ratio * advantages, ratio.clamp(low, high) * advantages)


def importance_weights(old_logprobs: Tensor, sampler_logprobs: Tensor, cap: float) -> Tensor:
    """[tokens] -> [tokens]. Absorbs both stale weights and the sampler's numerics."""
    return (old_logprobs - sampler_logprobs).exp().clamp(max=cap)


def has_moved_too_far(logprobs: Tensor, sampler_logprobs: Tensor, advantages: Tensor, limit: float) -> Tensor:
    """[tokens] -> [tokens]. DPPO's mask. It measures from the sampler, so it acts even with one minibatch."""
    return (logprobs.exp() - sampler_logprobs.exp()) * advantages.sign() > limit


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """[tokens] -> [tokens]. An estimate of KL(policy, reference) from sampled tokens that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(max=20)
    return log_ratio.exp() - 1 - log_ratio


def clipped_value_loss(values: Tensor, old_values: Tensor, targets: Tensor, clip: float) -> Tensor:
    """[tokens] -> [tokens]"""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum((values - targets) ** 2, (clipped - targets) ** 2)
