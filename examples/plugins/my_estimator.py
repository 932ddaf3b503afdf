"""Two advantage estimators. In an RPR stage: `advantage: my_estimator:leave_one_out`."""

import torch

from termrise import Estimate


def leave_one_out(batch):
    """RLOO: each reward, less the mean of the task's other rollouts. It returns one number for each episode."""
    groups = batch.rewards.split(batch.group_sizes)
    return torch.cat([(group - group.mean()) * len(group) / max(1, len(group) - 1) for group in groups])


def whitened(batch, *, values):
    """Asking for `values` gives the stage a critic. This one returns one number for each generated token."""
    returns = batch.rewards.repeat_interleave(torch.tensor(batch.lengths))
    advantages = returns - values
    return Estimate((advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6), targets=returns)
