"""The parts of `make gpu-check`. Each returns its figures, and under `ok` whether they are within its bound."""

import asyncio
import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from termrise.configs.loader import load_recipe
from termrise.configs.model import ModelConfig
from termrise.configs.scale import ParallelConfig
from termrise.launch.api import train
from termrise.launch.sizing.memory import trainer_bytes
from termrise.launch.sizing.shape import read_shape
from termrise.training.algorithms.batch import Batch
from termrise.training.models.actor import Actor, load_actor, load_model
from termrise.training.models.hardware import Hardware, open_hardware
from termrise.training.models.packing import Packer, Sample
from termrise.training.rollout.episode import Segment
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.in_process import InProcessSampler

from ..steps import packed_step
from ..utilisation import card_peak_tflops, update_tflops
from ..workload import Workload, as_episode

# Six of Qwen3-8B's 36 layers, with its whole vocabulary, so that full training with a critic fits on one 80 GB card.
_REAL = {"hidden_size": 4096, "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8}
_REAL |= {"head_dim": 128, "num_hidden_layers": 6, "vocab_size": 151936}
_SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
_SMALL |= {"head_dim": 16, "num_hidden_layers": 2, "vocab_size": 512}
_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Check:
    hardware: Hardware
    folder: Path
    peak_tflops: float | None

    @property
    def cuda(self):
        return self.hardware.device.type == "cuda"

    @property
    def name(self):
        return str(self.folder / "model")

    @property
    def tokens(self):
        return 8192 if self.cuda else 256

    def model(self):
        sizes = _REAL if self.cuda else _SMALL
        torch.manual_seed(0)
        config = transformers.Qwen3Config(max_position_embeddings=32768, **sizes)
        with self.hardware.device:
            transformers.AutoModelForCausalLM.from_config(config, dtype=self.hardware.dtype).save_pretrained(self.name)
        _tokenizer(sizes["vocab_size"]).save_pretrained(self.name)
        device = torch.cuda.get_device_name() if self.cuda else "cpu"
        return {"ok": True, "device": device, "torch": torch.__version__, "dtype": str(self.hardware.dtype), **sizes}

    def packing(self):
        """Packs that share prefixes, against transformers' own forward pass on each segment."""
        segments = [as_episode(parts).segments[0] for parts in _turns(self.tokens // 4, 4)]
        model = load_actor(self.name, self.hardware, ModelConfig(name=self.name))
        (pack,) = Packer(self.tokens, self.hardware.device)([Sample.of(*((s.ids, s.generated) for s in segments))])
        packed = Actor(model, self.hardware)(pack)[0][pack.places.argsort()]
        ours = torch.autograd.grad(packed.sum(), list(model.parameters()))
        model.set_attn_implementation("sdpa")
        plain = []
        for segment in segments:
            ids, generated = (torch.tensor(x, device=self.hardware.device) for x in (segment.ids, segment.generated))
            with self.hardware.autocast():
                logits = model(ids[None].long(), use_cache=False).logits[0, :-1][generated[1:]]
            plain.append(logits.float().log_softmax(-1).gather(-1, ids[generated, None].long())[:, 0])
            plain[-1].sum().backward()
        gap = float((packed - torch.cat(plain)).detach().abs().mean())
        theirs = [parameter.grad for parameter in model.parameters()]
        error = _norm(a - b for a, b in zip(ours, theirs, strict=True)) / _norm(theirs)
        return {"ok": gap < 0.05 and error < 0.1, "logprob_gap": gap, "gradient_error": error}

    def sampler(self):
        """The log-probs that the sampler reports, against the trainer's for the same tokens."""
        model = load_model(self.name, self.hardware.dtype).to(self.hardware.device)
        sampler, prompts = (
            InProcessSampler(model, 4 * self.tokens, False, self.hardware.fp32_head),
            [p[0] for p in _turns(self.tokens // 8, 8)],
        )

        async def sample():
            requests = (Request(prompt, 32, frozenset(), 1.0, 1.0, n, n) for n, prompt in enumerate(prompts))
            return await asyncio.gather(*map(sampler.sample, requests))

        starts = [as_episode([prompt]) for prompt in prompts]
        pairs = zip(starts, asyncio.run(sample()), strict=True)
        episodes = [replace(start, segments=(Segment((*start.segments[0].spans, reply)),)) for start, reply in pairs]
        actor = Actor(load_actor(self.name, self.hardware, ModelConfig(name=self.name)), self.hardware)
        batch = Batch(episodes, Packer(self.tokens, self.hardware.device))
        gap = float((batch.predict(lambda pack: actor(pack)[0]) - batch.sampler_logprobs).abs().mean())
        return {"ok": gap < 0.05, "logprob_gap": gap}

    def memory(self):
        """The dry run's estimate for an actor, against the peak of two updates on one long and on many short turns."""
        keys = {"model": {"name": self.name, "micro_batch_tokens": self.tokens, "activations": "recompute"}}
        keys["rollout"] = {"sampler": "vllm", "max_context_tokens": self.tokens, "max_reply_tokens": 64}
        estimate = sum(trainer_bytes(load_recipe(None, (), keys), read_shape(self.name), 1).values())
        step = packed_step(self.name, self.hardware, self.tokens, "recompute")
        for turns in (1, 50):
            step(_turns(self.tokens, turns))
        if not self.cuda:
            return {"ok": True, "estimate_gib": estimate / 2**30, "peak_gib": "only a GPU reports one"}
        peak = torch.cuda.max_memory_reserved()
        return {"ok": peak <= estimate, "estimate_gib": estimate / 2**30, "peak_gib": peak / 2**30}

    def speed(self):
        """An update, counting only the arithmetic that the model needs. The target is 40% of the card's peak."""
        workload = Workload(self.hardware, True, self.folder, self.peak_tflops)
        tflops, tokens_a_second = update_tflops(workload, self.name, self.tokens, 8)
        peak = self.peak_tflops or (card_peak_tflops() if self.cuda else None)
        figures = {"tokens_a_second": round(tokens_a_second), "tflops": tflops}
        return {
            "ok": not peak or tflops >= 0.4 * peak,
            **figures,
            "share_of_peak": tflops / peak if peak else "unknown",
        }

    def rpr(self):
        """A real stage with a critic, in real sandboxes. A random model solves nothing, so its length is rewarded."""
        stage = {"kind": "rpr", "steps": 2, "tasks_per_step": 4, "reward": f"{__name__}:by_length"}
        stage["critic"] = {"cold_start": True, "warmup_steps": 0, "calibration_steps": 1, "layers": 1}
        builtin = {"families": ["create-file"], "train": 4, "test": 2, "unseen_phrasing": 0, "unseen_family": 0}
        keys = {"run": {"dir": str(self.folder / "run")}, "wandb": {"mode": "disabled"}, "stages": [stage]}
        keys |= {"model": {"name": self.name, "freeze_embeddings": True}, "tasks": {"builtin": builtin}}
        keys["rollout"] = {"max_turns": 2, "max_reply_tokens": 32, "max_context_tokens": 4096}
        lines = (train(load_recipe(None, (), keys)).path / "metrics.jsonl").read_text().splitlines()
        (row,) = (row for row in map(json.loads, lines) if row["phase"] == "ppo")
        figures = {name: row[name] for name in row if name in ("logprob_gap", "actor/grad_norm") or "seconds/" in name}
        return {"ok": row["logprob_gap"] < 0.05 and bool(row["actor/grad_norm"]), **figures}


def run(part, folder, peak_tflops):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with open_hardware(ModelConfig(name=str(folder)), ParallelConfig()) as hardware:
        return getattr(Check(hardware, folder, peak_tflops), part)()


def by_length(verdict, family, *, trajectory):
    return sum(len(turn.reply) for turn in trajectory.turns) / 100


def _turns(tokens, count):
    """One episode whose reasoning is dropped: a segment for each turn, of `tokens` distinct tokens in all."""
    rng = random.Random(0)
    context, size = rng.choices(range(256), k=tokens // 2), tokens // 2 // count
    return [[context[: (turn + 1) * size], rng.choices(range(256), k=size)] for turn in range(count)]


def _norm(tensors):
    return float(torch.stack([tensor.float().norm() for tensor in tensors]).norm())


def _tokenizer(size):
    """A token for each byte. The other ids decode as words, so that whatever the model samples is text."""
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"w{index}" for index in range(size - 258))]
    plain = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    plain.pre_tokenizer, plain.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=plain, bos_token="<|start|>", eos_token="<|end|>", chat_template=_TEMPLATE
    )
