"""How often a limit that Harbor does not set may have decided an outcome. The manual lists those limits."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ...configs.schema import Recipe
from ...envs.tasks.task import Task
from ...envs.trajectory import Trajectory
from ...envs.verifier.report import NO_NETWORK

LIMITS = {
    "turns": "rollout.max_turns",
    "context": "rollout.max_context_tokens",
    "reply": "rollout.max_reply_tokens",
    "command_time": "sandbox.command_timeout_s",
    "agent_time": "sandbox.agent_timeout_s",
    "network": "sandbox.network",
    "processes": "sandbox.max_processes",
    "memory": "sandbox.memory_mb",
    "disk": "sandbox.storage_mb",
}
"""With the key that sets each."""
_CUT = re.compile(r"the reply was too long|you exceeded \d+ tokens")
_TIMED_OUT = re.compile(r"^\[timed out\]", re.MULTILINE)
# A sandbox says when it stops at a limit. Otherwise only the words of a program that was refused tell of it.
_PROCESSES = re.compile(
    r"fork.*Resource temporarily unavailable|[Cc]an(?:not|'t) (?:fork|start new thread)|\[Errno 11]"
)
_MEMORY = re.compile(r"exceed the memory limit|\bMemoryError\b|Cannot allocate memory")
_KILLED = re.compile(r"\bKilled\b|\[exit status 137]")
_DISK = re.compile(r"files exceed the limit|No space left on device|File (?:size limit exceeded|too large)")


def count_limits(attempts: Iterable[tuple[Trajectory, Task]], recipe: Recipe) -> dict[str, int]:
    """For each limit, the attempts that met it and did not pass. One attempt may count under several."""
    missed = ((played, task) for played, task in attempts if not played.verdict.success and task.steps)
    counts = Counter(limit for played, task in missed for limit in _met_by(played, task, recipe))
    return {limit: counts[limit] for limit in LIMITS}


def limits_met(counts: Mapping[str, int]) -> str:
    """The end of a sentence on the attempts that did not pass."""
    met = [f"{count} met {LIMITS.get(limit, limit)}" for limit, count in counts.items() if count]
    return ", ".join(met) or "none met a limit that Harbor does not set"


def _met_by(played: Trajectory, task: Task, recipe: Recipe) -> Iterator[str]:
    """A limit that the task sets for itself holds under Harbor too, and is left out."""
    agent = "\n".join(turn.observation for turn in played.turns)
    verifier = f"{played.verdict.reason}\n{played.verdict.output}"
    both, config = f"{agent}\n{verifier}", recipe.sandbox
    phases = [(step.agent, config.network.agent, agent) for step in task.steps]
    phases += [(step.verifier, config.network.verifier, verifier) for step in task.steps]
    met = {
        "turns": played.stop == "turns",
        "context": played.stop == "tokens" or any(turn.handoff for turn in played.turns),
        "reply": any(turn.malformed and _CUT.search(turn.observation) for turn in played.turns),
        # The command that uses up the agent's time is cut too.
        "command_time": config.command_timeout_s and len(_TIMED_OUT.findall(agent)) > (played.stop == "time"),
        "agent_time": played.stop == "time" and not all(step.agent.timeout_s for step in task.steps),
        "network": not task.environment.offline
        and any(p.network != "no-network" and given == "none" and NO_NETWORK.search(text) for p, given, text in phases),
        "processes": _PROCESSES.search(both),
        "memory": not task.environment.memory_mb
        and (_MEMORY.search(both) or (_KILLED.search(both) and not _TIMED_OUT.search(agent))),
        "disk": _DISK.search(both),  # on Docker, Harbor does not hold a task to its own figure either
    }
    return (limit for limit, found in met.items() if found)
