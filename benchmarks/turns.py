"""python -m benchmarks.turns: how the work and the stored bytes grow with an episode's turns, under Qwen's template.

Targets, from 15 to 150 turns: with thinking off, forward tokens are at most 1.2 times the distinct tokens, and stored
bytes grow at most 12 times in every thinking mode. The replies are scripted, since only their lengths matter.
"""

import asyncio
import json
import tempfile
import tracemalloc
from importlib.resources import files
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from termrise.configs.schema import RolloutConfig
from termrise.envs.storage import append_records
from termrise.envs.trajectory import Trajectory, Turn, Verdict
from termrise.training.rollout.episode import Episode, Span
from termrise.training.rollout.messages import Message, ReplyShape, Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.template import ChatTemplate
from termrise.training.stages.sft.examples import ExampleFile, examples_of, without_repeats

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


def sft_memory(episodes: list[Episode]) -> int:
    """Python's peak, while sft.jsonl is written and every example is read."""
    with tempfile.TemporaryDirectory() as folder:
        tracemalloc.start()
        append_records(path := Path(folder, "sft.jsonl"), without_repeats(examples_of(episodes)))
        examples = ExampleFile(path)
        assert all(examples[index]["labels"] for index in range(len(examples)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


def main() -> None:
    for thinking in ("off", "keep", "drop"):
        short, long = (asyncio.run(play(thinking, turns)) for turns in (15, 150))
        sizes = [(len(json.dumps(each.record())), sft_bytes(each)) for each in (short, long)]
        distinct = sum(len(span["ids"]) for segment in long.record()["segments"] for span in segment)
        print(
            f"thinking {thinking}: the episode's record grows {sizes[1][0] / sizes[0][0]:.1f} times to "
            f"{sizes[1][0] / 1e6:.2f} MB, and its SFT rows {sizes[1][1] / sizes[0][1]:.1f} times. Its segments have "
            f"{sum(len(segment.ids) for segment in long.segments) / distinct:.2f} times its distinct tokens."
        )
        if thinking == "off":
            few, many = (sft_memory([short] * count) / 1e6 for count in (10, 100))
            print(f"SFT data of 10 and of 100 episodes takes {few:.2f} and {many:.2f} MB of memory.")


if __name__ == "__main__":
    main()
