"""A model's present weights, made whole for a sampler or a file. Every rank must make each call."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from ...configs.model import split_revision
from ..ranks import Ranks
from .lora import ADAPTER_FILE, adapted_layers, adapter_parameters
from .zero import whole

_FILE_BYTES = 10**9


@dataclass(frozen=True)
class Weights:
    model: PreTrainedModel
    ranks: Ranks

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """One at a time, by the plain model's names, with any adapter merged in. Tied weights come once."""
        adapted = adapted_layers(self.model)
        for name, parameter in self._plain_parameters():
            tensor = whole(parameter)
            if layer := adapted.get(name.removesuffix(".weight")):
                down, up = (whole(part["default"].weight).float() for part in (layer.lora_A, layer.lora_B))
                tensor = _rounded(
                    torch.addmm(tensor.float(), up, down, alpha=layer.scaling["default"]), tensor.dtype, name
                )
            yield name, tensor

    def published(self) -> Iterator[tuple[str, Tensor]]:
        """As the model's checkpoint names and divides them, which is how vLLM reads them."""
        for name, tensor in self.tensors():
            yield from revert_weight_conversion(self.model, {name: tensor}).items()

    def published_shapes(self) -> Iterator[tuple[str, torch.Size]]:
        """What `published` will give, without gathering anything."""
        for name, parameter in self._plain_parameters():
            blank = torch.empty(getattr(parameter, "ds_shape", parameter.shape), device="meta")
            yield from ((key, part.shape) for key, part in revert_weight_conversion(self.model, {name: blank}).items())

    def save(self, folder: Path, dtype: torch.dtype | None = None) -> None:
        """The main process writes a plain model, in the layout that it was published in."""
        files = []
        for number, state in enumerate(self._files(dtype)):
            self.model.save_pretrained(folder, state_dict=state)
            files.append((folder / SAFE_WEIGHTS_NAME).rename(folder / f"part-{number}"))
            state.clear()
        if files:
            _name_files(files)
        self.ranks.wait()  # here, since the next gather would be under NCCL's timeout

    def save_adapter(self, folder: Path) -> None:
        """The main process writes the adapter alone, as peft does."""
        state = {name: whole(parameter).cpu() for name, parameter in adapter_parameters(self.model).items()}
        if self.ranks.is_main_process:
            folder.mkdir(parents=True, exist_ok=True)
            save_file(state, folder / ADAPTER_FILE)
            if config := getattr(self.model, "peft_config", None):
                targets = set(adapted_layers(self.model))
                base, revision = split_revision(self.model.name_or_path)
                named = {"base_model_name_or_path": base, "revision": revision, "task_type": "CAUSAL_LM"}
                replace(config["default"], target_modules=targets, **named).save_pretrained(folder)

    def _files(self, dtype: torch.dtype | None) -> Iterator[dict[str, Tensor]]:
        """On the main process, what goes into each file. The host never holds more than one file's tensors."""
        kept, size = self.model.state_dict().keys(), 0
        state = {name: buffer.cpu() for name, buffer in self.model.named_buffers() if name in kept}
        for name, tensor in self.tensors():
            if self.ranks.is_main_process:
                if size and size + tensor.nbytes > _FILE_BYTES:
                    yield state
                    state, size = {}, 0
                state[name], size = tensor.to("cpu", dtype), size + tensor.nbytes
        if self.ranks.is_main_process:
            yield state

    def _plain_parameters(self) -> list[tuple[str, nn.Parameter]]:
        named = self.model.named_parameters()
        return [(name.replace(".base_layer.", "."), parameter) for name, parameter in named if ".lora_" not in name]


def _name_files(files: list[Path]) -> None:
    """As transformers would, with an index if there are several."""
    folder, places, size = files[0].parent, dict[str, str](), sum(file.stat().st_size for file in files)
    if len(files) == 1:
        files[0].rename(folder / SAFE_WEIGHTS_NAME)
        return
    for number, file in enumerate(files, 1):
        with safe_open(
            named := file.rename(folder / f"model-{number:05}-of-{len(files):05}.safetensors"), "pt"
        ) as part:
            places |= dict.fromkeys(part.keys(), named.name)
    (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": places}))


def _rounded(merged: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Rounding to the nearest bf16 would erase a small update. Stochastic rounding keeps all of it on average."""
    if dtype != torch.bfloat16:
        return merged.to(dtype)
    generator = torch.Generator(merged.device).manual_seed(zlib.crc32(name.encode()))
    noise = torch.randint(1 << 16, merged.shape, generator=generator, dtype=torch.int32, device=merged.device)
    return merged.view(torch.int32).add_(noise).bitwise_and_(-1 << 16).view(torch.float32).to(dtype)
