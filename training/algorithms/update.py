"""One PPO step's gradient updates, for the critic and for the actor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import fmean

import torch
from torch import Tensor

from ...configs.errors import UserError
from ...configs.plugins import LOSS, Plugin
from ...configs.rpr_parts import CriticConfig
from ...configs.stages import RprConfig
from ..models.learner import Learner
from ..models.packing import Pack
from .batch import Batch, Minibatch
from .losses import LOSSES, clipped_value_loss, has_moved_too_far, importance_weights, kl_estimate, ppo


@dataclass(frozen=True)
class Update:
    loss: float | None
    grad_norm: float | None
    skipped_steps: int


@dataclass(frozen=True)
class ActorUpdate:
    update: Update
    old_logprobs: Tensor
    scored: Tensor
    """[tokens] False in the episodes that were skipped, where `old_logprobs` is 0."""
    entropy: float
    clip_fraction: float
    kl: float | None


def _update(learner: Learner, parts: Iterable[Minibatch], token_loss: Callable[[Pack, Tensor], Tensor]) -> Update:
    """`token_loss` gets a pack and its tokens' places in the batch, and returns a loss for each."""

    def loss_of(minibatch: Minibatch, pack: Pack) -> Tensor:
        return (token_loss(pack, minibatch.tokens.start + pack.places) * minibatch.weights[pack.places]).sum()

    steps = [learner.step(minibatch.packs, partial(loss_of, minibatch)) for minibatch in parts]
    taken = [step for step in steps if step]
    loss, norm = map(fmean, zip(*taken, strict=True)) if taken else (None, None)
    return Update(loss, norm, len(steps) - len(taken))


def update_critic(critic: Learner, batch: Batch, old_values: Tensor, targets: Tensor, config: CriticConfig) -> Update:
    """The return after a forced token is not the policy's, so the critic does not learn it."""

    def token_loss(pack: Pack, places: Tensor) -> Tensor:
        loss = clipped_value_loss(critic.model(pack), old_values[places], targets[places], config.value_clip)
        return loss * batch.sampled[places]

    return _update(critic, batch.minibatches(config.minibatches), token_loss)


def update_actor(
    actor: Learner,
    batch: Batch,
    advantages: Tensor,
    reference_logprobs: Tensor | None,
    config: RprConfig,
    teacher_logprobs: Tensor | None = None,
) -> ActorUpdate:
    # With one update the weights are still the step's first, so the training pass itself gives logp_old.
    known = None if config.minibatches * config.epochs == 1 else batch.predict(lambda pack: actor.model(pack)[0])
    advantages = advantages.where(advantages >= 0, config.negative_weight * advantages)
    likelihood = _likelihood_weights(batch, config)
    policy_loss, seen = Plugin(config.loss, LOSSES, "loss", LOSS), advantages.new_zeros(4, len(advantages))

    def token_loss(pack: Pack, places: Tensor) -> Tensor:
        logprobs, entropy = actor.model(pack)
        if pack.filler:
            return logprobs
        old = logprobs.detach() if known is None else known[places]
        loss = policy_loss(logprobs, old, advantages[places], config=config)
        if not (isinstance(loss, Tensor) and loss.shape == logprobs.shape and loss.requires_grad):
            raise UserError(
                f"{policy_loss.named} returned {loss!r:.80}; make it return one loss for each of the {len(logprobs)} "
                "tokens, with a gradient through logprobs"
            )
        with torch.no_grad():
            clipped = (
                ppo(logprobs, old, advantages[places], config=config) > -(logprobs - old).exp() * advantages[places]
            )
            sampled = batch.sampler_logprobs[places]
            masked = has_moved_too_far(logprobs, sampled, advantages[places], config.trust_region or 1.0)
            seen[:, places] = torch.stack([old, entropy, clipped | masked, torch.ones_like(old)])
        weights = importance_weights(old, sampled, config.importance_cap)
        loss = loss * weights.masked_fill(masked, 0)
        if config.distillation and teacher_logprobs is not None:  # the reverse KL's gradient is a policy gradient
            distilled = ppo(logprobs, old, teacher_logprobs[places] - old, config=config)
            loss = loss + config.distillation.weight * weights * distilled
        if reference_logprobs is not None:
            loss = loss + config.kl_coef * kl_estimate(logprobs, reference_logprobs[places])
        return loss * batch.sampled[places] - likelihood[places] * logprobs

    only_advantages = config.loss == "ppo" and reference_logprobs is None and teacher_logprobs is None
    wanted = _worth_a_pass(batch, advantages.bool() | likelihood.bool()) if only_advantages else None
    parts = (minibatch for _ in range(config.epochs) for minibatch in batch.minibatches(config.minibatches, wanted))
    update = _update(actor, parts, token_loss)
    old, entropy, clipped, scored = batch.ranks.sum(seen)
    kl = None if reference_logprobs is None else mean_over(batch.sampled, kl_estimate(old, reference_logprobs))
    measured = batch.sampled & scored.bool()
    return ActorUpdate(update, old, scored.bool(), mean_over(measured, entropy), mean_over(batch.sampled, clipped), kl)


def mean_over(chosen: Tensor, values: Tensor) -> float:
    """Both are [tokens]. It is 0 if no token is chosen."""
    return float(values[chosen].mean()) if chosen.any() else 0.0


def _likelihood_weights(batch: Batch, config: RprConfig) -> Tensor:
    """[tokens] The weight of each token's negative log-likelihood: for being forced, or for being in a pass."""
    passed = torch.tensor([episode.trajectory.verdict.success for episode in batch.episodes])
    earned = config.success_weight * passed.repeat_interleave(torch.tensor(batch.lengths)).to(batch.sampled.device)
    return earned.where(batch.sampled, config.guidance.weight if config.guidance else 0.0)


def _worth_a_pass(batch: Batch, weighted: Tensor) -> list[bool]:
    """[tokens] -> [episodes]. An episode with no weighted token has no gradient, as in a group of equal rewards.

    A group's first episode is scored all the same, for the metrics, unless it is the group's only one.
    """
    sizes = batch.group_sizes
    firsts = {end - size for end, size in zip(accumulate(sizes), sizes, strict=True) if size > 1}
    return [index in firsts or bool(own.any()) for index, own in enumerate(weighted.cpu().split(batch.lengths))]
