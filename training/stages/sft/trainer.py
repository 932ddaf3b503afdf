"""Supervised fine-tuning on episodes' own token ids, with TRL's SFTTrainer."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, PrinterCallback, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import SFTConfig, SFTTrainer

from ....configs.stages import SftConfig
from ...models.actor import Actor
from ...models.learner import accumulate
from ...models.optimiser_state import OptimiserState
from ...models.zero import zero_config
from ...rollout.episode import Segment
from ...run.run_dir import read_records
from ...stage import StageContext, State
from ..loop import TrainLoop

Example = dict[str, list[int]]
_IGNORED = -100
# transformers 5.23 renamed this argument, and TRL turns it on unless told otherwise.
_CHECKPOINTING = (
    "activation_checkpointing" if hasattr(SFTConfig, "activation_checkpointing") else "gradient_checkpointing"
)


def example(segment: Segment) -> Example:
    """Only the model's own tokens have labels."""
    return {"input_ids": segment.ids.tolist(), "labels": np.where(segment.generated, segment.ids, _IGNORED).tolist()}


def train_on(state: State, config: SftConfig, context: StageContext) -> State:
    """On the stage's sft.jsonl. Without one, the actor is saved as it is."""
    context.hardware.ranks.wait()
    rows = read_records(context.folder / "sft.jsonl")
    examples = [{key: row[key] for key in ("input_ids", "labels")} for row in rows]

    def tuned() -> str:
        """The model lives only in this call, so that a sampler on the same GPUs finds them empty afterwards."""
        model = context.load_actor(state)
        if not examples:
            return context.save_actor(model)
        with fine_tuned(model, examples, config, context) as usable:
            if not usable:
                return state.actor
            context.publish(model)
            return context.save_actor(model)

    with context.rollouts.policy.sampler.asleep():
        return replace(state, actor=tuned())


@contextmanager
def fine_tuned(
    model: PreTrainedModel, examples: Sequence[Example], config: SftConfig, context: StageContext
) -> Iterator[bool]:
    """Trains `model`, and says whether it can be used. ZeRO's engine lasts for the block, so that it can be read."""
    hardware = context.hardware
    zero = hardware.parallel.strategy != "ddp"
    # Every rank reads every batch, so any number of ranks takes the same steps and repeats no example.
    order = torch.Generator().manual_seed(context.seed("sft"))
    epoch = DataLoader(range(len(examples)), config.batch_size, True, collate_fn=list, generator=order)  # type: ignore[arg-type, var-annotated]
    batches = [batch for _ in range(config.epochs) for batch in epoch]
    course = TrainLoop(context, len(batches))
    with (
        tempfile.TemporaryDirectory() as unused,
        context.tracker.progress(f"{context.name} SFT", len(batches) - course.step) as advance,
        course,
    ):
        arguments = SFTConfig(
            output_dir=unused,
            learning_rate=config.lr,
            num_train_epochs=1,  # of all the batches that are left
            per_device_train_batch_size=1,  # one list of examples, which the packer divides among the ranks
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
            course,
            batches,
            args=arguments,
            train_dataset=Dataset.from_list(list(examples)),
            processing_class=context.rollouts.policy.template.tokenizer,
            data_collator=lambda rows: {"rows": rows},
        )

        def begin() -> None:
            course.begin({"actor": trainer.optimiser_state()}, lambda: context.publish(model), lags=True)

        trainer.add_callback(_BetweenSteps(context, course, begin, len(epoch), advance))
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        usable = course.settle()
    model.eval()
    yield usable
    if zero:
        trainer.model_wrapped.destroy()
        unset_hf_deepspeed_config()  # left set, it would split every model that is loaded later
    trainer.accelerator.free_memory()


class _PackedTrainer(SFTTrainer):
    """The same loss as TRL's, over packs: no padding, shared prefixes once, and logits only for labels."""

    def __init__(
        self,
        model: PreTrainedModel,
        context: StageContext,
        course: TrainLoop,
        batches: list[list[int]],
        **arguments: Any,
    ) -> None:
        super().__init__(model, **arguments)
        self._context, self._course, self._batches, self._packer = context, course, batches, context.packer(model)
        self._first_step = course.step
        # What Trainer wraps in DDP or ZeRO must be what takes the packs.
        self.model = self.model_wrapped = Actor(model, context.hardware, activations=context.recipe.model.activations)

    def get_train_dataloader(self) -> DataLoader:
        remaining = self._batches[self._first_step :]
        return DataLoader(self.train_dataset, batch_sampler=remaining, collate_fn=self.data_collator)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LambdaLR:
        """Linear decay over the whole stage, wherever in it this trainer begins."""
        if self.lr_scheduler is None:  # type: ignore[has-type]
            steps, first = len(self._batches), self._first_step
            self.lr_scheduler = LambdaLR(optimizer or self.optimizer, lambda step: (steps - first - step) / steps)
        return self.lr_scheduler

    def optimiser_state(self) -> OptimiserState:
        engine: Any = self.model_wrapped
        zero = engine.optimizer if self.is_deepspeed_enabled else None
        return OptimiserState(self.model, (zero or self.optimizer).optimizer, self._context.hardware.ranks, zero)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        hardware = self._context.hardware
        torch.manual_seed(self._context.seed("dropout", self._course.step, hardware.ranks.rank))
        model.train()
        rows = [(np.array(row["input_ids"], np.int32), np.array(row["labels"]) != _IGNORED) for row in inputs["rows"]]
        labelled = sum(int(generated.sum()) for _, generated in rows)
        loss = accumulate(model, self._packer(rows), lambda pack: -model(pack)[0].sum() / labelled, hardware)
        if self.is_deepspeed_enabled:  # Trainer counts on the backward pass to have done this
            model.step()
        return torch.tensor(loss, device=self.args.device)


@dataclass
class _BetweenSteps(TrainerCallback):
    context: StageContext
    course: TrainLoop
    begin: Callable[[], None]
    epoch_steps: int
    advance: Callable[[], None]

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.begin()
        self._goes_on()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        metrics = {name: logs[name] for name in ("loss", "grad_norm", "learning_rate")}
        self.context.tracker.log(self.context.name, "sft", metrics, rest="sft")
        if not math.isfinite(logs["grad_norm"]):
            self.course.abandon("SFT diverged, and those weights were not saved; lower its lr")
        self.course.step += 1
        self.advance()
        control.should_training_stop = not self._goes_on()

    def _goes_on(self) -> bool:
        return self.course.goes_on(ripe=self.course.step > 0 and self.course.step % self.epoch_steps == 0)
