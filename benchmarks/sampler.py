"""The in-process sampler against batched `generate` called turn by turn. Target: 2 times as fast.

Both sample anew, for as many tokens as each recorded reply had, and then get the recorded observation.
"""

import asyncio
from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence

from termrise.training.models.actor import load_model
from termrise.training.models.hardware import release_threads
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.in_process import InProcessSampler


def run(workload):
    hardware, conversations = workload.hardware, workload.conversations
    own, model = (load_model(workload.model, hardware.dtype).to(hardware.device) for _ in range(2))
    contenders = partial(_continuous, InProcessSampler(own, 32768, lockstep=False)), partial(_turn_by_turn, model)
    for contender in contenders:
        contender([parts[:2] for parts in conversations[:4]])
    ours, plain = workload.seconds(*(partial(contender, conversations) for contender in contenders))
    sampled = sum(len(reply) for parts in conversations for reply in parts[1::2])
    return {"sampled_tokens": sampled, "termrise_s": ours, "plain_s": plain, "ratio": plain / ours}


def _continuous(sampler, conversations):
    play_all(sampler, conversations)
    sampler._decoder.clear()  # as new weights would


def play_all(sampler, conversations):
    async def play(seed, parts):
        context = []
        for observation, reply in zip(parts[::2], parts[1::2], strict=True):
            context += observation
            context += (await sampler.sample(Request(context, len(reply), frozenset(), 1.0, 1.0, seed))).ids.tolist()

    async def together():
        await asyncio.gather(*(play(*numbered) for numbered in enumerate(conversations)))

    release_threads()  # as a trainer does while it waits
    asyncio.run(together())


def _turn_by_turn(model, conversations):
    contexts = [[] for _ in conversations]
    for at in range(0, max(map(len, conversations)), 2):
        live = [(context, parts) for context, parts in zip(contexts, conversations, strict=True) if len(parts) > at]
        for context, parts in live:
            context += parts[at]
        ids, mask = (
            pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side="left").to(model.device)
            for rows in ([context for context, _ in live], [[1] * len(context) for context, _ in live])
        )
        longest = max(len(parts[at + 1]) for _, parts in live)
        settings = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "pad_token_id": 0}
        output = model.generate(ids, attention_mask=mask, min_new_tokens=longest, max_new_tokens=longest, **settings)
        for (context, parts), reply in zip(live, output[:, ids.shape[1] :].tolist(), strict=True):
            context += reply[: len(parts[at + 1])]
