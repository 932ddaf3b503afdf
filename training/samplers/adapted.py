"""The in-process sampler under LoRA: an adapter of its own, on the frozen weights that the trainer uses too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from transformers import PreTrainedModel

from ...configs.model import ModelConfig
from ...configs.scale import ParallelConfig
from ..models.actor import load_adapted, load_model
from ..models.hardware import Hardware, release_memory
from ..models.lora import adapter_parameters
from ..models.weights import Weights
from ..models.zero import whole
from .in_process import InProcessSampler


class AdaptedSampler(InProcessSampler):
    def __init__(self, actor: str, config: ModelConfig, hardware: Hardware, cache_tokens: int, lockstep: bool) -> None:
        self._config, self._hardware = config, replace(hardware, parallel=ParallelConfig())  # never split or offloaded
        super().__init__(load_adapted(actor, self._hardware, config), cache_tokens, lockstep, hardware.fp32_head)

    @contextmanager
    def as_saved(self, actor: str) -> Iterator[None]:
        """A merged model is what users export, and in bf16 it is not quite the base with its adapter."""
        hardware = self._hardware
        if hardware.dtype != torch.bfloat16:
            yield
            return
        self._replace_model(lambda: load_model(self._config.source_of(actor), hardware.dtype).to(hardware.device))
        yield
        self._replace_model(lambda: load_adapted(actor, hardware, self._config))

    def _copy(self, weights: Weights) -> None:
        own = adapter_parameters(self._model)
        for name, parameter in adapter_parameters(weights.model).items():
            own[name].copy_(whole(parameter))

    def _replace_model(self, load: Callable[[], PreTrainedModel]) -> None:
        """The two are never in memory together."""
        with self._stepping:
            del self._model, self._decoder
            release_memory()
            self._take(load())
