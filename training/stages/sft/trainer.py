"""Supervised fine-tuning on episodes' own token ids, with TRL's SFTTrainer."""

import itertools
import math
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, PrinterCallback, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import SFTConfig, SFTTrainer

from ....configs.stages import SftConfig
from ...models.activations import choose_activations
from ...models.actor import Actor
from ...models.learner import accumulate
from ...models.optimiser_state import ModelAndOptimiserState
from ...models.packing import Sample, packer_for
from ...models.zero import zero_config
from ...stage import StageContext, State
from ..loop import TrainLoop
from .examples import read_samples, without_repeats

# transformers 5.23 renamed this argument, and TRL turns it on unless told otherwise.
_CHECKPOINTING = (
    "activation_checkpointing" if hasattr(SFTConfig, "activation_checkpointing") else "gradient_checkpointing"
)


def fine_tune(
    state: State, config: SftConfig, context: StageContext, make_examples: Callable[[], Iterable[dict[str, Any]]]
) -> State:
    """The examples are kept in the stage's sft.jsonl, so a stage that resumes in SFT does not make them again."""
    context.checkpoints.claim()
    if not context.checkpoints.resumed:
        for row in without_repeats(make_examples()):  # every rank takes part in making them
            context.recorder.write("sft", [row])
    examples = context.hardware.ranks.on_main_process(lambda: read_samples(context.folder / "sft.jsonl"))

    def tuned() -> str:
        """The model lives only in this call, so that a sampler on the same GPUs finds them empty afterwards."""
        model = context.models.load_actor(state)
        if not examples:
            return context.models.save_actor(model)
        with fine_tuned(model, examples, config, context) as usable:
            if not usable:
                return state.actor
            context.models.update_weights(model)
            return context.models.save_actor(model)

    with context.models.training():
        return replace(state, actor=tuned())


@contextmanager
def fine_tuned(
    model: PreTrainedModel, examples: Sequence[Sample], config: SftConfig, context: StageContext
) -> Iterator[bool]:
    """Trains `model`, and says whether it can be used. ZeRO's engine lasts for the block, so that it can be read."""
    hardware = context.hardware
    zero = hardware.parallel.strategy != "ddp"
    epochs = _epochs(examples, config, context.seed("sft"))
    batches = [batch for epoch in epochs for batch in epoch]
    loop = TrainLoop(context, len(batches), on_policy=False, parts={})
    # A row of TRL's dataset is a whole batch, once for each rank. So any number of ranks takes the same steps.
    remaining = [batch for batch in batches[loop.step :] for _ in range(hardware.ranks.size)]
    with (
        tempfile.TemporaryDirectory() as unused,
        context.recorder.progress(f"{context.name} SFT", len(batches) - loop.step) as advance,
        loop,
    ):
        arguments = SFTConfig(
            output_dir=unused,
            learning_rate=config.lr,
            max_steps=len(batches),  # for the learning rate, which decays over the whole stage
            train_sampling_strategy="sequential",
            per_device_train_batch_size=1,  # one batch, which the packer divides among the ranks
            seed=context.seed("sft"),
            use_cpu=hardware.device.type == "cpu",
            deepspeed=zero_config(hardware) if zero else None,
            ddp_find_unused_parameters=False,
            ddp_broadcast_buffers=False,
            bf16=zero and hardware.dtype == torch.bfloat16,  # without ZeRO, the actor casts for itself
            **{_CHECKPOINTING: False},  # and it recomputes for itself
            max_length=None,  # nothing is cut
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # with several GPUs in view, Trainer would use DataParallel
        trainer: Any = _PackedTrainer(
            model,
            context,
            loop,
            args=arguments,
            train_dataset=Dataset.from_dict({"input_ids": remaining}),
            processing_class=context.rollouts.policy.template.tokenizer,
            data_collator=lambda rows: {"samples": [examples[index] for index in rows[0]["input_ids"]]},
        )
        trainer.add_callback(
            _BetweenSteps(context, loop, trainer, set(itertools.accumulate(map(len, epochs))), advance)
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        usable = loop.load_best_checkpoint()
    model.eval()
    yield usable
    if zero:
        trainer.model_wrapped.destroy()
        unset_hf_deepspeed_config()  # left set, it would split every model that is loaded later
    trainer.accelerator.free_memory()


def _epochs(examples: Sequence[Sample], config: SftConfig, seed: int) -> list[list[list[int]]]:
    """Each epoch's batches, as indices. A conversation is never divided, so its segments share their prefixes."""
    indices: Any = range(len(examples))
    shuffled = DataLoader(indices, len(indices), True, collate_fn=list, generator=torch.Generator().manual_seed(seed))
    epochs = []
    for _ in range(config.epochs):
        batches, room = list[list[int]](), 0
        for index in itertools.chain.from_iterable(shuffled):
            if (size := examples[index].tokens if config.batch_tokens else 1) > room:
                batches.append([])
                room = config.batch_tokens or config.batch_size
            batches[-1].append(index)
            room -= size
        epochs.append(batches)
    return epochs


class _PackedTrainer(SFTTrainer):
    """Only the forward pass is ours. It gives TRL's loss with no padding, shared prefixes once, and fewer logits."""

    def __init__(self, model: PreTrainedModel, context: StageContext, loop: TrainLoop, **arguments: Any) -> None:
        super().__init__(model, **arguments)
        self._context, self._loop, settings = context, loop, context.recipe.model
        self._packer = packer_for(model, context.recipe, context.hardware)
        # What Trainer wraps in DDP or ZeRO must be what takes the packs.
        self.model = self.model_wrapped = Actor(
            model, context.hardware, activations=choose_activations(model, settings)
        )

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        hardware = self._context.hardware
        torch.manual_seed(self._context.seed("dropout", self._loop.step, hardware.ranks.rank))
        model.train()
        labelled = sum(sample.generated for sample in inputs["samples"])
        loss = accumulate(
            model, self._packer(inputs["samples"]), lambda pack: -model(pack)[0].sum() / labelled, hardware
        )
        if self.is_deepspeed_enabled:  # Trainer counts on the backward pass to have done this
            model.step()
        return torch.tensor(loss, device=self.args.device)


@dataclass
class _BetweenSteps(TrainerCallback):
    """Hands control to the loop after each of TRL's steps."""

    context: StageContext
    loop: TrainLoop
    trainer: Any
    epoch_ends: set[int]
    advance: Callable[[], None]

    def on_train_begin(self, *_: Any, lr_scheduler: LambdaLR, **__: Any) -> None:
        actor, zero = self.trainer.model, self.trainer.is_deepspeed_enabled and self.trainer.model_wrapped.optimizer
        adam, ranks = (zero or self.trainer.optimizer).optimizer, self.context.hardware.ranks
        update_weights = partial(self.context.models.update_weights, actor.model)
        self.loop.restore_models({"actor": ModelAndOptimiserState(actor, adam, ranks, zero or None)}, update_weights)
        lr_scheduler.last_epoch = self.loop.step - 1
        with warnings.catch_warnings(action="ignore"):  # that it steps before the optimiser has
            lr_scheduler.step()
        self._should_continue()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        metrics = {name: logs[name] for name in ("loss", "grad_norm", "learning_rate")}
        self.context.recorder.log("sft", metrics, rest="sft")
        if not math.isfinite(logs["grad_norm"]):
            self.loop.abandon("SFT diverged, and those weights were not saved; lower its lr")
        self.loop.step += 1
        self.advance()
        control.should_training_stop = not self._should_continue()

    def _should_continue(self) -> bool:
        return self.loop.should_continue(self.loop.step in self.epoch_ends)
