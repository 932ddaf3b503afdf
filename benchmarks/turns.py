"""python -m benchmarks.turns: how the work and the stored bytes grow with an episode's turns, under Qwen's template.

Targets, from 15 to 150 turns: with thinking off, forward tokens are at most 1.2 times the distinct tokens, and stored
bytes grow at most 12 times in every thinking mode. The replies are scripted, since only their lengths matter.
"""

import asyncio
import json
from importlib.resources import files

import numpy as np
import torch
from transformers import AutoTokenizer

from termrise.configs.schema import RolloutConfig
from termrise.envs.trajectory import Trajectory, Turn, Verdict
from termrise.training.algorithms.batch import sample_of
from termrise.training.models.packing import Packer
from termrise.training.rollout.episode import Episode, Span
from termrise.training.rollout.messages import Message, ReplyShape, Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.template import ChatTemplate
from termrise.training.stages.sft.examples import examples_of, without_repeats

from .workload import MODEL

PROMPT, REASONING, REPLY, OUTPUT = (" word" * count for count in (1000, 200, 200, 500))


class Repeats:
    """A sampler that always gives the same reply."""

    def __init__(self, ids: list[int]) -> None:
        self.ids = np.array(ids, np.int32)

    async def sample(self, request: object) -> Span:
        return Span("reply", self.ids, np.full(len(self.ids), -0.1, np.float32), np.zeros_like(self.ids))


async def play(thinking: str, turns: int) -> Episode:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, model_max_length=10**6)
    tokenizer.chat_template = (files("trl") / "chat_templates/qwen3_5_think.jinja").read_text()
    template = ChatTemplate(tokenizer, RolloutConfig(thinking=thinking))
    text = ("" if thinking == "off" else f"{REASONING.strip()}\n</think>\n\n") + REPLY.strip()
    chat = TokenPolicy(Repeats([*tokenizer.encode(text), template.end_id]), template, 10**6).open(Sampling(1.0), 0)
    messages, played = [Message("user", PROMPT)], []
    for _ in range(turns):
        reply = await chat.reply(messages, ReplyShape(1000))
        messages += [reply.message, Message("user", OUTPUT)]
        played.append(Turn(reply.text, (), OUTPUT, reasoning=reply.reasoning))
    return Episode(
        Trajectory("task", "family", PROMPT, "plain", tuple(played), "claimed", Verdict("pass")), chat.segments
    )


def sft_bytes(episode: Episode) -> int:
    return sum(len(json.dumps(row)) for row in without_repeats(examples_of([episode])))


def main() -> None:
    for thinking in ("off", "keep", "drop"):
        short, long = (asyncio.run(play(thinking, turns)) for turns in (15, 150))
        sizes = [(len(json.dumps(each.record())), sft_bytes(each)) for each in (short, long)]
        packs = Packer(2048, torch.device("cpu"), context=262144)([sample_of(long)])
        print(
            f"thinking {thinking}: the episode's record grows {sizes[1][0] / sizes[0][0]:.1f} times to "
            f"{sizes[1][0] / 1e6:.2f} MB, and its SFT rows {sizes[1][1] / sizes[0][1]:.1f} times. Its forward passes "
            f"have {sum(len(pack.ids) for pack in packs) / long.counts.distinct:.2f} times its distinct tokens."
        )


if __name__ == "__main__":
    main()
