"""Supervised fine-tuning on episodes' own token ids, with TRL's SFTTrainer."""

import math
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from transformers import PreTrainedModel, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from ...configs.errors import MachineError
from ...configs.stages import Sft
from ..models.actor import Actor
from ..models.packing import Pack, Packer
from ..rollout.episode import Segment
from ..stage import Context

_IGNORED = -100
# transformers 5.23 renamed this argument, and TRL turns it on unless told otherwise.
_CHECKPOINTING = (
    "activation_checkpointing" if hasattr(SFTConfig, "activation_checkpointing") else "gradient_checkpointing"
)


def example(segment: Segment) -> dict[str, list[int]]:
    """Only the model's own tokens have labels."""
    return {"input_ids": segment.ids.tolist(), "labels": np.where(segment.generated, segment.ids, _IGNORED).tolist()}


def fine_tune(model: PreTrainedModel, examples: Sequence[dict[str, list[int]]], config: Sft, context: Context) -> None:
    steps = config.epochs * math.ceil(len(examples) / config.batch_size)
    with tempfile.TemporaryDirectory() as unused, context.tracker.progress(f"{context.name} SFT", steps) as advance:
        arguments = SFTConfig(
            output_dir=unused,
            learning_rate=config.lr,
            num_train_epochs=config.epochs,
            per_device_train_batch_size=config.batch_size,
            seed=context.seed("sft"),
            use_cpu=context.hardware.device.type == "cpu",
            bf16=False,  # the actor casts for itself
            **{_CHECKPOINTING: False},
            max_length=None,  # nothing is cut
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # with several GPUs in view, Trainer would use DataParallel
        trainer = _PackedTrainer(
            Actor(model, context.hardware),
            context.packer(model),
            args=arguments,
            train_dataset=Dataset.from_list(list(examples)),
            processing_class=context.rollouts.policy.template.tokenizer,
            data_collator=lambda rows: {"rows": rows},
            callbacks=[_Report(context, advance)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        trainer.accelerator.free_memory()
    model.eval()


class _PackedTrainer(SFTTrainer):
    """The same loss as TRL's, over packs: no padding, shared prefixes once, and logits only for labels."""

    def __init__(self, actor: Actor, packer: Packer, **arguments: Any) -> None:
        super().__init__(actor.model, **arguments)
        self._actor, self._packer = actor, packer

    def training_step(self, model: PreTrainedModel, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        model.train()
        rows = [(np.array(row["input_ids"], np.int32), np.array(row["labels"]) != _IGNORED) for row in inputs["rows"]]
        packs: list[Pack] = self._packer(rows)
        labelled = sum(len(pack.targets) for pack in packs)
        total = torch.zeros((), device=self._packer.device)
        for pack in packs:
            loss = -self._actor(pack)[0].sum() / labelled
            self.accelerator.backward(loss)
            total += loss.detach()
        return total


class _Report(TrainerCallback):
    def __init__(self, context: Context, advance: Callable[[], None]) -> None:
        self._context, self._advance = context, advance

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(logs["grad_norm"]):
            raise MachineError(f"{self._context.name}: SFT diverged, and its weights were not saved; lower sft.lr")
        metrics = {name: logs[name] for name in ("loss", "grad_norm", "learning_rate")}
        self._context.tracker.log(self._context.name, "sft", metrics, rest="sft")
        self._advance()
