"""PPO's models with their optimisers, and the parts of a step that use them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from torch import Tensor
from transformers import PreTrainedModel

from ...configs.plugins import ESTIMATOR, Plugin
from ...configs.schema import Recipe
from ...configs.stages import RprConfig
from ..models.activations import choose_activations
from ..models.actor import Actor, load_teacher
from ..models.architecture import text_backbone
from ..models.critic import Critic
from ..models.frozen import FrozenLayers
from ..models.hardware import Hardware
from ..models.learner import Learner
from ..models.packing import Packer, packer_for
from ..rollout.metrics import Metrics, prefixed
from .advantages import ESTIMATORS, Estimate, explained_variance, run_estimator
from .batch import Batch
from .update import mean_over, update_actor, update_critic


class PpoTrainer:
    """`critic` is the folder of an earlier stage's critic. Without it, a new one starts as a copy of the actor."""

    def __init__(
        self,
        config: RprConfig,
        load_actor: Callable[[], PreTrainedModel],
        critic: Path | None,
        recipe: Recipe,
        hardware: Hardware,
        timed: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._config, self._timed, self.model = config, timed, load_actor()
        self._estimator = Plugin(config.advantage, ESTIMATORS, "advantage", ESTIMATOR)
        self.packer, settings = packer_for(self.model, recipe, hardware), recipe.model
        self.critic = self._reference = self._teacher = None
        module = None
        if config.uses_critic:  # first, while the actor's layers are as they were loaded
            if critic:
                module = Critic.load(critic, self.model, hardware, settings)
            else:
                module = Critic.start(self.model, config.critic.layers, hardware, settings)
        backbones = [text_backbone(self.model), *([module.backbone] if module else [])]
        self._frozen = FrozenLayers(backbones, settings.freeze_layers, hardware)
        if module:
            groups = [
                {"params": module.backbone.parameters(), "lr": config.critic.lr},
                {"params": module.head.parameters(), "lr": config.critic.head_lr or config.critic.lr},
            ]
            self.critic = Learner(module, hardware, groups, config.weight_decay, config.critic.max_grad_norm)
        actor = Actor(self.model, hardware, config.temperature, choose_activations(self.model, settings))
        groups = [{"params": actor.parameters(), "lr": config.actor_lr}]
        self.actor = Learner(actor, hardware, groups, config.weight_decay, config.max_grad_norm)
        if config.kl_coef:
            self._reference = Learner(Actor(load_actor(), hardware, config.temperature), hardware)
        if config.distillation:
            teacher = load_teacher(config.distillation.teacher, hardware)
            self._teacher = Learner(Actor(teacher, hardware, config.temperature), hardware)
            self._teachers_packer = packer_for(teacher, recipe, hardware)

    @property
    def learners(self) -> dict[str, Learner]:
        """Those that are trained."""
        return {"actor": self.actor} | ({"critic": self.critic} if self.critic else {})

    @contextmanager
    def using_critic(self) -> Iterator[None]:
        """The next three methods are called within this block, which keeps the critic on its device."""
        with ExitStack() as stack:
            if self.critic:
                stack.enter_context(self._timed("critic"))
                stack.enter_context(self.critic.resident())
            yield

    def init_critic_bias(self, batch: Batch) -> None:
        """Starts a new critic at the mean reward. From zero, Adam overshoots it and swings about it for many steps."""
        if self.critic:
            self.critic.fill(self.critic.module.head.bias, fmean(batch.rewards.tolist()))

    def estimate_advantages(self, batch: Batch) -> Estimate:
        self._frozen.forget()  # this is a batch's first pass
        values = batch.predict(self.critic.model) if self.critic else None
        return run_estimator(self._estimator, batch, values, self._config)

    def update_critic(self, batch: Batch, estimate: Estimate) -> Metrics:
        if not self.critic or estimate.values is None or estimate.targets is None:
            return {}
        update = update_critic(self.critic, batch, estimate.values, estimate.targets, self._config.critic)
        explained = explained_variance(estimate.values[batch.sampled], estimate.targets[batch.sampled])
        return prefixed("critic", asdict(update)) | {"explained_variance": explained}

    def update_actor(self, batch: Batch, estimate: Estimate, afterwards: Callable[[float], None]) -> Metrics:
        """`afterwards` gets the gap between the sampler's and trainer's log-probs, before the actor is offloaded."""
        reference = self._logprobs(self._reference, batch, self.packer) if self._reference else None
        teacher = self._logprobs(self._teacher, batch, self._teachers_packer) if self._teacher else None
        with self.actor.resident():
            with self._timed("actor"):
                result = update_actor(self.actor, batch, estimate.advantages, reference, self._config, teacher)
            # The newest tokens are of the weights before this update, unless overlap has left the batch none.
            newest = batch.sampled & result.scored & (batch.versions == batch.versions[result.scored].max())
            old = result.old_logprobs
            afterwards(gap := mean_over(newest, (old - batch.sampler_logprobs).abs()))
        metrics = {"logprob_gap": gap, "entropy": result.entropy, "clip_fraction": result.clip_fraction}
        if teacher is not None:
            metrics["teacher_kl"] = mean_over(batch.sampled, old - teacher)
        if not batch.sampled.all():
            metrics["guidance/forced_logprob"] = mean_over(~batch.sampled & result.scored, old)
        return {**metrics, "kl": result.kl, **prefixed("actor", asdict(result.update))}

    def _logprobs(self, frozen: Learner, batch: Batch, packer: Packer) -> Tensor:
        with self._timed("actor"), frozen.resident():
            return batch.predict(lambda pack: frozen.model(pack)[0], packer)

    def close(self) -> None:
        for learner in filter(None, (self.actor, self.critic, self._reference, self._teacher)):
            learner.close()
