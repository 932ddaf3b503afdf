"""Verified solutions as the policy would write them: the tasks' references, and the run's own passes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...configs.harness import OWN_LOOP
from ...envs.pool.pool import Pool
from ...envs.seeds import derive_seed
from ...envs.tasks.task import Task
from ...envs.terminal.syntax import parse, split_exit, statements
from ...envs.trajectory import Trajectory, Turn
from ..rollout.episode import Episode
from ..rollout.loop import Job
from ..rollout.messages import Message, Sampling
from ..rollout.protocols.seam import ReplyProtocol
from ..rollout.scaffolds import GuidedStart
from ..rollout.template import ChatTemplate

Replies = tuple[tuple[int, ...], ...]
_ONLY_FOR_SCRIPTS = re.compile(r"set [-+][\w +-]+")  # `set -e` would end the agent's lasting shell
_OWN_FILES = re.compile(r"/solution\b|/oracle\b|BASH_SOURCE|dirname \W*0")


def lenders(pool: Pool, per_family: int | None, seed: int) -> set[str]:
    """The tasks whose references may be used. They depend on the run's seed, and not on the stage."""
    families = defaultdict(list)
    for entry in pool.entries.values():
        if not (entry.grown and per_family):
            families[entry.family].append(entry.name)
    order = partial(derive_seed, seed, "lenders")
    return {name for own in families.values() for name in sorted(own, key=order)[:per_family]}


def guided_job(task: Task, seed: int, sampling: Sampling, from_reference: bool) -> Job:
    """It has no wrappers and no harness, since the solution was verified without them."""
    return Job(task.bare, seed, sampling, partial(GuidedStart, from_reference), harness=OWN_LOOP)


def steps_of_reference(task: Task) -> list[str]:
    """Empty if the reference is not one shell script that an agent could type."""
    solution = task.steps[0].solution if len(task.steps) == 1 else None
    if not solution or [file.suffix for file in solution.files] != [".sh"]:
        return []
    if parse(text := solution.shell_text).has_error or _OWN_FILES.search(text):
        return []
    return [step for step in statements(split_exit(text)[0]) if not _ONLY_FOR_SCRIPTS.fullmatch(step)]


def steps_of_pass(attempt: Trajectory) -> list[str]:
    """The turns that worked. Empty if the attempt failed, had wrappers, or was itself guided."""
    if not attempt.verdict.success or attempt.wrappers or attempt.privileged or attempt.scaffold == GuidedStart.name:
        return []
    return ["\n".join(turn.commands) for turn in attempt.turns if turn.commands and not turn.failed]


def attempts_in(stages: Iterable[Path]) -> Iterator[Trajectory]:
    for path in filter(Path.exists, (folder / "episodes.jsonl" for folder in stages)):
        with path.open("rb") as lines:
            yield from (Episode.from_record(json.loads(line) | {"segments": ()}).trajectory for line in lines)


def as_replies(steps: Sequence[str], protocol: ReplyProtocol, template: ChatTemplate) -> tuple[Replies, Replies]:
    """The ids of the replies that do the work, and of those that claim it. Empty if the protocol cannot say them."""
    if not steps:
        return (), ()
    claims, config = [Turn("", claim=True)] * (1 + protocol.confirms), template.config
    turns = min(len(steps), max(1, config.max_turns - len(claims)))
    joint = "; " if protocol.shape.one_line else "\n"
    work = [Turn("", (joint.join(steps[n] for n in run),)) for run in np.array_split(range(len(steps)), turns)]
    replies = tuple(_ids(turn, protocol, template) for turn in [*work, *claims])
    return (replies[:turns], replies[turns:]) if all(replies) else ((), ())


def _ids(turn: Turn, protocol: ReplyProtocol, template: ChatTemplate) -> tuple[int, ...]:
    shape, reply = protocol.shape, protocol.spell(turn).message
    if not (written := template.written([Message("user", "x"), reply], shape.tools)):
        return ()
    text = written.removeprefix(shape.opening).removesuffix(shape.closing)
    ids = [token for span in template.encode(text, "reply") for token in span.ids.tolist()]
    ids += [] if shape.one_line else [template.end_of(reply)]
    return tuple(ids) if len(ids) <= shape.max_tokens and template.stop_ids(shape).isdisjoint(ids[:-1]) else ()


def first_share(replies: Replies, share: float) -> Replies:
    """The replies that hold that share of all the tokens. The last one may be only a start."""
    left, kept = max(1, round(share * sum(map(len, replies)))), []
    for reply in replies:
        if left > 0:
            kept.append(reply[:left])
        left -= len(reply)
    return tuple(kept)
