"""The RSR stage: discover, plan, screen, re-execute, train."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ....configs.harness import OWN_NAME
from ....configs.stages import RsrConfig
from ....envs.trajectory import Trajectory
from ...rollout.episode import Episode
from ...rollout.scaffolds import GuidedStart, Scaffold
from ...stage import StageContext, State
from ..sft.examples import examples_of
from ..sft.trainer import fine_tune
from .discover import discover
from .imported import import_successes
from .rewrite import Rewriter
from .runbook import Guided

T = TypeVar("T")
_log = logging.getLogger(__name__)
_NOT_REWRITTEN = (Scaffold.name, Guided.name, GuidedStart.name)  # they add no words, or only a runbook
_STEPS = (
    "attempts",
    "successes",
    "selected",
    "runbooks",
    "runbooks_screened",
    "executions",
    "executions_passed",
    "executions_audited",
    "sft_episodes",
)


class RsrStage:
    Config = RsrConfig

    def __init__(self, config: RsrConfig, context: StageContext) -> None:
        self._config, self._context = config, context
        self._funnel = Counter(dict.fromkeys(_STEPS, 0))

    def run(self, state: State) -> State:
        """Discovers and rewrites successes, and then fine-tunes on them. A resume within SFT skips the first part."""
        return fine_tune(state, self._config.sft, self._context, make_examples=self._discover_and_rewrite)

    def _discover_and_rewrite(self) -> Iterator[dict[str, Any]]:
        config, context, funnel = self._config, self._context, self._funnel
        rewriter = Rewriter(config.rewrite, context, funnel)

        found = import_successes(config, context, funnel) + discover(config.discovery, context, funnel)
        found.sort(key=lambda success: -success.retries)
        successes = self._best(found, lambda success: success.episode.trajectory)
        plain = [each.episode for each in successes if not self._needs_rewrite(each.episode.trajectory)]
        helped = [each for each in successes if self._needs_rewrite(each.episode.trajectory)]
        runbooks = rewriter.plan_and_screen(helped)
        redone = rewriter.execute_and_audit(runbooks)
        episodes = self._best(plain + redone, lambda episode: episode.trajectory)

        funnel.update(selected=len(successes), sft_episodes=len(episodes))
        self._record(episodes)
        return examples_of(map(Episode.without_scaffolding, episodes if context.hardware.ranks.is_main_process else ()))

    def _needs_rewrite(self, success: Trajectory) -> bool:
        trained_in = [harness.name for harness in self._context.recipe.rollout.harnesses]
        is_foreign = (success.harness or OWN_NAME) not in trained_in
        return self._config.rewrite.enabled and (is_foreign or success.scaffold not in _NOT_REWRITTEN)

    def _best(self, items: Sequence[T], trajectory_of: Callable[[T], Trajectory]) -> list[T]:
        """Within `sft`'s bounds, each family's cleanest: those that ended by a claim, then the fewest failures."""
        limits, trajectories = self._config.sft, list(map(trajectory_of, items))
        failures = self._context.hardware.ranks.on_main_process(lambda: [each.failed_turns for each in trajectories])
        ranked = zip(trajectories, failures, items, strict=True)
        families: dict[str, list[T]] = defaultdict(list)
        for trajectory, failed, item in sorted(ranked, key=lambda x: (x[0].stop != "claimed", x[1], len(x[0].turns))):
            # Failures of a helped success do not count: its runbook leaves them out.
            if (
                self._needs_rewrite(trajectory)
                or limits.max_failed_commands is None
                or failed <= limits.max_failed_commands
            ):
                families[trajectory.family].append(item)
        return [item for group in families.values() for item in group[: limits.max_per_family]]

    def _record(self, episodes: Sequence[Episode]) -> None:
        context, funnel = self._context, self._funnel
        context.recorder.log("funnel", dict(funnel))
        _log.info("%s: %s", context.name, ", ".join(f"{funnel[step]} {step.replace('_', ' ')}" for step in _STEPS))
        if episodes:
            context.recorder.write_trajectories("sft", map(Episode.without_scaffolding, episodes))
        else:
            _log.warning("%s: %s The weights are left as they were.", context.name, self._advice())

    def _advice(self) -> str:
        funnel = self._funnel
        if not funnel["successes"]:
            return (
                f"found no success in {funnel['attempts']} attempts. Try more discovery.attempts, discovery.hints and "
                "discovery.examples, a higher rollout.max_turns, easier tasks or a stronger model."
            )
        return (
            f"none of {funnel['successes']} successes survived rewriting; {self._context.folder}/rewrites.jsonl says "
            "why. Try rewrite.planner=extract, rewrite.show=stepwise, more rewrite.executions or a higher "
            "sft.max_failed_commands."
        )
