"""The actor: loading it, scoring tokens with it, and saving it for plain transformers."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from ...configs.errors import UserError
from ...envs.storage import atomically, write_record
from .architecture import output_logits
from .hardware import Hardware
from .packing import Pack

_LOGIT_CHUNK = 256


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """Reads no weights, so it finds a wrong name quickly."""
    try:
        AutoConfig.from_pretrained(name, trust_remote_code=False)
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from error


def load_actor(name: str, hardware: Hardware, freeze_embeddings: bool = False) -> PreTrainedModel:
    try:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError) as error:
        raise _unloadable(name, error) from error
    model = model.to(hardware.device).eval()
    with torch.no_grad():
        probe = torch.tensor([[1, 2]], device=hardware.device)
        ours = output_logits(model, model.base_model(input_ids=probe, use_cache=False).last_hidden_state[0])
        if not torch.allclose(ours, model(input_ids=probe, use_cache=False).logits[0], atol=1e-2):
            raise UserError(f"model.name: {name} transforms its logits in a way that termrise does not support")
    if freeze_embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.get_output_embeddings().requires_grad_(False)
    return model


def save_actor(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path, settings: dict[str, Any]
) -> None:
    """`settings` are the recipe keys under which `termrise eval` runs the model."""
    with atomically(folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        write_record(draft / "termrise.json", {"role": "actor", "settings": settings})


class Actor(nn.Module):
    """Scores generated tokens at the temperature that they were sampled at."""

    def __init__(self, model: PreTrainedModel, hardware: Hardware, temperature: float = 1.0) -> None:
        super().__init__()
        self.model, self._hardware, self._temperature = model, hardware, temperature

    def forward(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """Log-probs and entropies, each [generated]. Logits exist only for those tokens, a chunk at a time."""
        with self._hardware.autocast():
            hidden = pack.hidden_before_generated(self.model.base_model)
            chunks = list(zip(hidden.split(_LOGIT_CHUNK), pack.targets.split(_LOGIT_CHUNK), strict=True))
            if torch.is_grad_enabled() and len(chunks) > 1:
                scored = [checkpoint(self._score, *chunk, use_reentrant=False) for chunk in chunks]
            else:
                scored = [self._score(*chunk) for chunk in chunks]
        logprobs, entropies = zip(*scored, strict=True)
        return torch.cat(logprobs), torch.cat(entropies)

    def _score(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = (output_logits(self.model, hidden) / self._temperature).log_softmax(-1)
        with torch.no_grad():
            entropy = -(logprobs.exp() * logprobs).sum(-1)
        return logprobs.gather(-1, targets[:, None])[:, 0], entropy


def _unloadable(name: str, error: Exception) -> UserError:
    cause = str(error).strip().splitlines()[0]
    return UserError(f'model.name: cannot load "{name}"; give a model\'s folder or its Hugging Face name ({cause})')
