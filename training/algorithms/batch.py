"""A step's episodes. Every rank has a few numbers for each generated token, and reads only its share of the tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from ...configs.errors import MachineError, UserError
from ..models.packing import Pack, Packer, Packs, Sample
from ..rollout.episode import FORCED, Episode


@dataclass(frozen=True)
class Minibatch:
    packs: Packs
    tokens: slice
    """Its part of the batch's flat tensors."""
    weights: Tensor


class Batch:
    """`rewards` is [episodes]. The rollouts of one task from one start are neighbours, in runs of `group_sizes`."""

    def __init__(self, episodes: Sequence[Episode], packer: Packer, rewards: Sequence[float] = ()) -> None:
        self.episodes, self._packer, self.ranks = episodes, packer, packer.ranks
        self.rewards = torch.tensor(rewards, dtype=torch.float64)
        self.group_sizes = [len(list(group)) for _, group in groupby(episodes, group_of)]
        self.turn_lengths = [list(episode.counts.replies) for episode in episodes]
        self.lengths = [sum(turns) for turns in self.turn_lengths]
        self._samples = list(map(sample_of, episodes))
        starts = [0, *accumulate(self.lengths)]
        logprobs, versions = np.zeros(starts[-1], np.float32), np.zeros(starts[-1], np.int32)
        for index in self.ranks.share([sample.tokens for sample in self._samples]):
            replies, own = episodes[index].replies, slice(starts[index], starts[index + 1])
            logprobs[own] = np.concatenate([span.logprobs for span in replies])
            versions[own] = np.concatenate([span.versions for span in replies])
        self.sampler_logprobs = self.ranks.sum(torch.from_numpy(logprobs).to(packer.device))
        self.versions = self.ranks.sum(torch.from_numpy(versions).to(packer.device))
        self.sampled = self.versions != FORCED
        """[tokens] False for the tokens that a guided start forced."""

    def minibatches(self, count: int, wanted: Sequence[bool] | None = None) -> Iterator[Minibatch]:
        """Runs of neighbouring episodes, which keeps rollouts of one task, and their shared prompt, together.

        An episode that is not `wanted` counts in the mean, but is in no pack, unless it begins its minibatch.
        """
        for indices in np.array_split(range(len(self.episodes)), min(count, len(self.episodes))):
            first, end = indices[0], indices[-1] + 1
            tokens = slice(sum(self.lengths[:first]), sum(self.lengths[:end]))
            weights = episode_mean_weights(self.lengths[first:end], len(indices))
            samples = [
                self._samples[n] if not wanted or wanted[n] or n == first else Sample(0, self.lengths[n], tuple)
                for n in range(first, end)
            ]
            yield Minibatch(self._packer(samples), tokens, weights.to(self._packer.device))

    def at_turns(self, values: Tensor) -> Iterator[list[float | None]]:
        """values [tokens] -> for each episode, the value before each turn's reply. A summary's calls are no turns."""
        parts = values.nan_to_num().cpu().split(self.lengths)
        for episode, own, lengths in zip(self.episodes, parts, self.turn_lengths, strict=True):
            calls = accumulate(
                1 + len(turn.handoff.asides if turn.handoff else ()) for turn in episode.trajectory.turns
            )
            starts = episode.by_time([0, *accumulate(lengths)])
            yield [round(float(own[starts[call - 1]]), 4) if call <= len(lengths) else None for call in calls]

    @torch.no_grad()
    def predict(self, model: Callable[[Pack], Tensor], packer: Packer | None = None) -> Tensor:
        """A model's output for every generated token, [tokens]. A model of another kind needs its own packer."""
        result = torch.zeros_like(self.sampler_logprobs)
        for pack in (packer or self._packer)(self._samples):
            output = model(pack)
            if not pack.filler:
                result[pack.places] = output
        return self.ranks.sum(result)


def group_of(episode: Episode) -> tuple[str, str]:
    return episode.trajectory.task, episode.trajectory.scaffold


def sample_of(episode: Episode) -> Sample:
    counts = episode.counts
    return Sample(counts.distinct, sum(counts.replies), lambda: ((s.ids, s.generated) for s in episode.segments))


def episode_mean_weights(lengths: Sequence[int], episodes: int) -> Tensor:
    """[tokens] weights whose sum with a loss averages over each episode's tokens, then over `episodes`."""
    counts = torch.tensor(lengths)
    return (1 / (counts * episodes)).repeat_interleave(counts)


def trainable(episodes: Sequence[Episode], what: str) -> list[Episode]:
    """Those without an error. Having none is an error too, unless wrappers failed, since those leave the pool."""
    usable, first = [episode for episode in episodes if episode.trainable], episodes[0].trajectory
    if usable or any(episode.trajectory.stop == "wrapper" for episode in episodes):
        return usable
    if first.stop == "tokens":
        raise UserError(f"rollout.max_context_tokens: the prompt of {first.task} fills it; raise it")
    raise MachineError(f"no episode of {what} can be trained on. {first.task}: {first.verdict.reason}")
