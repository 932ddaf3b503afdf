"""Log-probs of given tokens, without ever holding the logits of more than a chunk of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ...configs.model import GPU_LOGIT_ROWS
from .architecture import finish_logits, head_products
from .hardware import Hardware

# A GPU needs many rows to hide the pass over the head's gradient that each chunk makes. On a CPU, a larger
# chunk would be given fresh pages by the allocator each time.
_CPU_LOGIT_ROWS = 128
Score = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class TokenScorer(nn.Module):
    """Shares the output head's weights. It is one module call however many chunks there are, as ZeRO-3 requires."""

    def __init__(self, model: PreTrainedModel, temperature: float, hardware: Hardware) -> None:
        super().__init__()
        head = model.get_output_embeddings()
        self.weight, self.bias = head.weight, head.bias
        self._config, self._temperature, self._hardware = model.config.get_text_config(), temperature, hardware

    def forward(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """hidden [tokens, width], targets [tokens] -> log-probs and entropies, each [tokens]"""
        hidden, in_fp32 = hidden.to(self._hardware.dtype), self._hardware.fp32_head
        return _Chunked.apply(hidden, self.weight, self.bias, targets, self._score, in_fp32)

    def _score(self, products: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = finish_logits(self._config, products)
        every = (logits if self._temperature == 1 else logits / self._temperature).log_softmax(-1)
        return every.gather(-1, targets[:, None])[:, 0], every


class _Chunked(torch.autograd.Function):
    """The backward pass makes each chunk's logits again, but for the last chunk's, which are kept."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, score: Score, in_fp32: bool
    ) -> tuple[Tensor, Tensor]:
        logprobs, entropies = hidden.new_empty(2, len(hidden), dtype=torch.float32)
        head = _cast(weight, bias, hidden.dtype)
        for rows in chunks(hidden):
            products = head_products(hidden[rows], *head, in_fp32)
            logprobs[rows], every = score(products, targets[rows])
            entropies[rows] = -every.exp().mul_(every).sum(-1)
        ctx.save_for_backward(hidden, targets, products)
        ctx.score, ctx.in_fp32 = score, in_fp32
        ctx.weight, ctx.bias = weight, bias  # ZeRO-3 empties and refills these very objects
        logprobs, entropies = logprobs.clone(), entropies.clone()
        ctx.mark_non_differentiable(entropies)
        return logprobs, entropies

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        hidden, targets, last = ctx.saved_tensors
        head = _cast(ctx.weight, ctx.bias, hidden.dtype)
        of_hidden = torch.empty_like(hidden)
        of_weight = torch.zeros_like(ctx.weight, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        of_bias = torch.zeros_like(ctx.bias, dtype=torch.float32) if ctx.needs_input_grad[2] else None
        for rows in chunks(hidden):
            products = last.detach() if rows.stop >= len(hidden) else head_products(hidden[rows], *head, ctx.in_fp32)
            with torch.enable_grad():
                logprobs = ctx.score(products.requires_grad_(), targets[rows])[0]
            of_products = torch.autograd.grad(logprobs, products, grads[0][rows])[0].to(hidden.dtype)
            of_hidden[rows] = of_products @ head[0]
            if of_weight is not None:
                of_weight += of_products.T @ hidden[rows]
            if of_bias is not None:
                of_bias += of_products.sum(0)
        return of_hidden, of_weight, of_bias, None, None, None


def chunks(hidden: Tensor) -> list[slice]:
    """Runs of rows whose logits are small enough to hold at once."""
    size = GPU_LOGIT_ROWS if hidden.is_cuda else _CPU_LOGIT_ROWS
    return [slice(start, start + size) for start in range(0, len(hidden), size)]


def _cast(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    return weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)
