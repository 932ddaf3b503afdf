"""One PPO step's gradient updates, for the critic and for the actor."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ...configs.stages import Critic as CriticConfig
from ...configs.stages import RprStage
from ..models.packing import Pack
from . import maths
from .batch import Batch


@dataclass(frozen=True)
class Update:
    loss: float | None
    grad_norm: float | None
    skipped_steps: int


@dataclass(frozen=True)
class ActorUpdate:
    update: Update
    old_logprobs: Tensor
    entropy: float
    clip_fraction: float
    kl: float | None


class Learner:
    """A model and its optimiser. It stays in eval mode: dropout would move the ratio before any update."""

    def __init__(
        self, model: nn.Module, groups: list[dict[str, Any]], weight_decay: float, max_grad_norm: float
    ) -> None:
        groups = [{**group, "params": [p for p in group["params"] if p.requires_grad]} for group in groups]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)
        self._accelerator = Accelerator(cpu=next(model.parameters()).is_cpu)
        self.model, self._optimizer = self._accelerator.prepare(model.eval(), optimizer)
        self.unwrapped: Any = model  # a launcher's environment makes `prepare` wrap it
        self._max_grad_norm = max_grad_norm

    def update(self, batch: Batch, minibatches: int, token_loss: Callable[[Pack, Tensor], Tensor]) -> Update:
        """`token_loss` gets a pack and its tokens' places in the batch, and returns a loss for each."""
        losses, norms, skipped = [], [], 0
        for minibatch in batch.minibatches(minibatches):
            total = 0.0
            for pack in minibatch.packs:
                loss = (token_loss(pack, minibatch.tokens.start + pack.places) * minibatch.weights[pack.places]).sum()
                self._accelerator.backward(loss)
                total += loss.item()
            norm = self._accelerator.clip_grad_norm_(self.model.parameters(), self._max_grad_norm)
            # With no gradient at all, a step would be only weight decay and old momentum.
            if norm.isfinite() and norm > 0:
                self._optimizer.step()
                losses.append(total)
                norms.append(float(norm))
            else:
                skipped += 1
            self._optimizer.zero_grad()
        return Update(fmean(losses) if losses else None, fmean(norms) if norms else None, skipped)


def update_critic(critic: Learner, batch: Batch, old_values: Tensor, targets: Tensor, config: CriticConfig) -> Update:
    def token_loss(pack: Pack, places: Tensor) -> Tensor:
        return maths.clipped_value_loss(critic.model(pack), old_values[places], targets[places], config.value_clip)

    return critic.update(batch, config.minibatches, token_loss)


def update_actor(
    actor: Learner, batch: Batch, advantages: Tensor, reference_logprobs: Tensor | None, config: RprStage
) -> ActorUpdate:
    # With one minibatch the weights are still the step's first, so the training pass itself gives logp_old.
    on_policy = config.minibatches == 1
    old = torch.empty_like(advantages) if on_policy else batch.predict(lambda pack: actor.model(pack)[0])
    entropy, clipped = torch.zeros_like(advantages), torch.zeros_like(advantages)

    def token_loss(pack: Pack, places: Tensor) -> Tensor:
        logprobs, entropy[places] = actor.model(pack)
        if on_policy:
            old[places] = logprobs.detach()
        ratio = (logprobs - old[places]).exp()
        loss = maths.clipped_policy_loss(ratio, advantages[places], config.ratio_min, config.ratio_max)
        clipped[places] = (loss > -ratio * advantages[places]).float()
        loss = loss * maths.importance_weights(old[places], batch.sampler_logprobs[places], config.importance_cap)
        if reference_logprobs is not None:
            loss = loss + config.kl_coef * maths.kl_estimate(logprobs, reference_logprobs[places])
        return loss

    update = actor.update(batch, config.minibatches, token_loss)
    kl = None if reference_logprobs is None else float(maths.kl_estimate(old, reference_logprobs).mean())
    return ActorUpdate(update, old, float(entropy.mean()), float(clipped.mean()), kl)
