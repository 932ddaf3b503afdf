"""The recipe's `model` section."""

import os
import re
from typing import Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from .scale import LoraConfig
from .section import Count, Section, Size

GPU_LOGIT_ROWS = 2048


def split_revision(source: str) -> tuple[str, str | None]:
    """A folder, or a Hugging Face name and the revision after its @."""
    named = not os.path.exists(source) and re.fullmatch(r"(?:hf://)?((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(.+))?", source)
    return (named[1], named[2]) if named else (source, None)


class ModelConfig(Section):
    name: str = Field(min_length=1)
    """The model to train: a folder, or a Hugging Face name that may end in `@REVISION`. It needs a chat template."""
    revision: str | None = Field(default=None, min_length=1)
    """A Hub branch, tag or commit. A run [keeps to the commit](../how-to/sources.md#models) that it began with."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to train on: `cpu` or `cuda`. `auto` chooses a GPU if there is one."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The precision of matrix products, `fp32` or `bf16`. Updates are always made to fp32 weights. `auto` chooses bf16
    on a GPU that has it, or a CPU that measures twice as fast in it. A run reports and keeps its choice."""
    fp32_head: bool | None = None
    """If true, the output head gives its logits in fp32, in the trainer and in the sampler. In bf16, logits near 20
    move in steps of 0.125. If unset, it is true on a GPU, where it costs nothing, and false on a CPU."""
    allow_routing_mismatch: bool = False
    """If true, RPR trains a [mixture of experts](../how-to/scaling.md#mixtures-of-experts) in bf16, although the
    trainer may send a token to other experts than the sampler did."""
    freeze_embeddings: bool = False
    """If true, the input and output embeddings are not trained."""
    freeze_layers: Count = 0
    """How many of the first layers of the actor and the critic are not trained, which saves their backward pass. In
    RPR, the two also share one forward pass through them. This needs frozen embeddings or LoRA."""
    micro_batch_tokens: Size = 2048
    """The most tokens in one training pass. A longer episode gets a pass of its own, and is never cut."""
    activations: Literal["auto", "keep", "recompute", "offload"] = "auto"
    """How activations are held for the backward pass. `recompute` keeps only each layer's input, and costs about a
    third more arithmetic. `offload` keeps those inputs in host memory. `auto` keeps all activations only if those
    of `micro_batch_tokens` take under about 3 GB, and otherwise recomputes."""
    lora: LoraConfig | None = None
    """Setting any key under `model.lora` turns LoRA on, for both SFT and PPO."""

    _commit: str | None = PrivateAttr(None)

    @property
    def asked(self) -> tuple[str, str | None]:
        """The name and the revision, in whichever key that was given."""
        name, revision = split_revision(self.name)
        return name, revision or self.revision

    @property
    def commit(self) -> str | None:
        """Once the revision is resolved. It is no key of the recipe."""
        return self._commit

    @property
    def source(self) -> str:
        """What the loaders take: a folder, NAME, or NAME@REVISION."""
        name, revision = self.asked
        return "@".join(filter(None, (name, self._commit or revision)))

    def source_of(self, actor: str) -> str:
        """`actor` is `name`, or the folder of an actor that was trained from it."""
        return self.source if actor == self.name else actor

    def activations_for(self, layers: int, width: int) -> str:
        """`activations`, with `auto` settled for a model of this size."""
        if self.activations != "auto":
            return self.activations
        return "keep" if (layers - self.freeze_layers) * width * self.micro_batch_tokens <= 2**26 else "recompute"

    def at(self, commit: str) -> Self:
        pinned = self.model_copy()
        pinned._commit = commit
        return pinned

    @field_validator("name")
    @classmethod
    def _from_home(cls, name: str) -> str:
        return os.path.expanduser(name)

    @model_validator(mode="after")
    def _one_revision(self) -> Self:
        if self.revision not in (None, self.asked[1]):
            raise ValueError(f"name has the revision {self.asked[1]}, and revision is {self.revision}: give only one")
        return self

    @model_validator(mode="after")
    def _freezing_saves_work(self) -> Self:
        if self.freeze_layers and not (self.freeze_embeddings or self.lora):
            raise ValueError("freeze_layers saves nothing above trained embeddings: set freeze_embeddings to true")
        return self
