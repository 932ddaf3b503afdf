"""One PPO update of the actor: termrise's, and the plain one that it is measured against."""

import torch
from torch.nn.utils.rnn import pad_sequence

from termrise.configs.model import ModelConfig
from termrise.configs.stages import RprConfig
from termrise.training.algorithms.batch import Batch
from termrise.training.algorithms.update import update_actor
from termrise.training.models.actor import Actor, load_actor, load_model
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer

from .workload import as_episode

_LR = 1e-7


def packed_step(name, hardware, budget, activations="keep"):
    """A function of conversations."""
    actor = Actor(load_actor(name, hardware, ModelConfig(name=name)), hardware, activations=activations)
    learner = Learner(actor, hardware, [{"params": actor.parameters(), "lr": _LR}])

    def step(conversations):
        batch = Batch(list(map(as_episode, conversations)), Packer(budget, hardware.device))
        advantages = torch.ones(sum(batch.lengths), device=hardware.device)
        with learner.resident():
            assert not update_actor(learner, batch, advantages, None, RprConfig(kind="rpr")).update.skipped_steps

    return step


def padded_step(name, hardware, rows):
    """transformers' own forward pass and loss, on micro-batches of `rows` episodes padded to their longest."""
    model = load_model(name, torch.float32).to(hardware.device)
    optimizer = torch.optim.AdamW(model.parameters(), _LR, fused=True)

    def step(conversations):
        segments = [as_episode(parts).segments[0] for parts in conversations]
        for start in range(0, len(segments), rows):
            group = segments[start : start + rows]
            ids, generated, real = (
                pad_sequence([torch.tensor(row) for row in column], batch_first=True).to(hardware.device)
                for column in zip(*((s.ids.tolist(), s.generated, [1] * len(s.ids)) for s in group), strict=True)
            )
            with hardware.autocast():
                labels = ids.masked_fill(~generated, -100)
                loss = model(input_ids=ids, attention_mask=real, labels=labels, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step
