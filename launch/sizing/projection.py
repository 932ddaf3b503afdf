"""The hours and disk of each stage, from what a pilot measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...configs.schema import Recipe
from ...configs.stage_kinds import UserStageConfig
from ...configs.stages import EvolveStageConfig, RigStageConfig, RprConfig, RsrConfig, SftStageConfig, StageConfig
from ...envs.logs.rows import read_rows
from ...envs.pool.sources import Sources
from .disk import Sizes, checkpoint_bytes, checkpoints_at_peak, model_bytes

# Discovery has help that the pilot has not, so a pilot that never passes says little of it.
_LEAST_DISCOVERY_RATE = 0.25
_GATED_AT_THE_START = 16  # of the training tasks


@dataclass(frozen=True)
class Pilot:
    episodes: int
    passes: int
    errors: int
    turns: float
    hardware: str
    start_s: float
    gate_s: float
    """For one task."""
    episode_s: float
    """The wall clock, divided among episodes that ran together. The next two are for one episode as well."""
    actor_s: float
    critic_s: float
    load_s: float
    sync_s: float
    save_s: float
    episode_bytes: float
    sizes: Sizes

    @property
    def discovery_rate(self) -> float:
        return max(self.passes / self.episodes, _LEAST_DISCOVERY_RATE)


@dataclass(frozen=True)
class Projected:
    stage: str
    episodes: int
    """With those of its evaluation."""
    hours: float | None
    """None where the pilot says nothing of it."""
    model_bytes: int
    checkpoint_bytes: int
    """At their peak. They are deleted when the stage ends."""
    episode_bytes: int


def project(recipe: Recipe, sources: Sources, pilot: Pilot) -> list[Projected]:
    """Starts with `start`, which is the sampler's start and the gate, and `base`."""
    counts = sources.counts()
    gated = sum(counts.values()) - max(0, counts["train"] - _GATED_AT_THE_START)
    repeats = {n: recipe.tasks.repeats_of(suite, recipe.eval) for suite, names in sources.suites.items() for n in names}
    tests = sum(repeats.values()) or counts["test"] * recipe.eval.repeats
    held_out = tests + sum(count for split, count in counts.items() if split not in ("train", "test"))
    families, every_s = len(sources.families), recipe.checkpoints.every_s
    rows = [
        Projected("start", 0, (pilot.start_s + gated * pilot.gate_s) / 3600, 0, 0, 0),
        Projected("base", held_out, held_out * pilot.episode_s / 3600, 0, 0, round(held_out * pilot.episode_bytes)),
    ]
    for name, stage in zip(recipe.stage_names(), recipe.stages, strict=True):
        episodes, seconds = _work(stage, recipe, counts["train"], families, pilot)
        models, checkpoint = model_bytes(stage, pilot.sizes), checkpoint_bytes(stage, pilot.sizes)
        if models:
            written = models + checkpoint * (seconds // every_s if every_s else 0)
            seconds += pilot.load_s + pilot.save_s * written / pilot.sizes.actor_bytes + held_out * pilot.episode_s
            episodes += held_out
        hours = None if isinstance(stage, EvolveStageConfig | UserStageConfig) else seconds / 3600
        disk = (models, checkpoint * checkpoints_at_peak(recipe), episodes * pilot.episode_bytes)
        rows.append(Projected(name, round(episodes), hours, *map(round, disk)))
    return rows


def peak_bytes(rows: list[Projected]) -> int:
    kept = peak = 0
    for row in rows:
        kept += row.model_bytes + row.episode_bytes
        peak = max(peak, kept + row.checkpoint_bytes)
    return peak


def assumptions(recipe: Recipe, pilot: Pilot) -> Iterator[str]:
    kinds = {stage.kind for stage in recipe.stages}
    yield f"Every episode costs what the pilot's did, which were the untrained model's, of {pilot.turns:.1f} turns."
    yield "Every stage runs to its end on this machine, under the pilot's load, and the gate admits every task."
    yield "Training tasks after the first few are prepared and gated in the background, which is not counted."
    if pilot.episodes < recipe.rollout.concurrency:
        yield (
            f"The run plays up to {recipe.rollout.concurrency} episodes at once and the pilot only {pilot.episodes}, "
            "so the run's may be faster; on a GPU, many times."
        )
    if "rsr" in kinds:
        yield (
            f"RSR uses all its attempts, and {pilot.discovery_rate:.0%} of them and of its re-executions pass. "
            "A runbook or a teacher's attempt costs one episode; imported successes are not counted."
        )
    playing = (stage.discovery if isinstance(stage, RsrConfig) else stage for stage in recipe.stages)
    if any(getattr(config, "retries", 0) for config in playing):
        yield f"Retries are as many as if {pilot.discovery_rate:.0%} of attempts passed in every stage."
    if kinds & {"rsr", "sft"}:
        yield "An SFT example, or a dataset's row, costs what one episode of the actor's update did."
    if "rpr" in kinds:
        yield "Every RPR stage has the first one's critic, minibatches and KL term."
    if "rig" in kinds:
        yield "Rigging uses every round on every task, which is the most that it can."
    if "evolve" in kinds or recipe.pool.evolve_ahead:
        yield "Evolution is not projected: its time is the author's and the gate's."
    if any(isinstance(stage, UserStageConfig) for stage in recipe.stages):
        yield "The time of your own stages is not projected, and each is taken to leave an actor."
    if recipe.steer:
        yield "The run steers itself, so its stages will be other than these, and validation adds to them."


def _work(stage: StageConfig, recipe: Recipe, tasks: int, families: int, pilot: Pilot) -> tuple[float, float]:
    """The episodes that a stage plays for training, and the seconds of those and of its updates."""
    if isinstance(stage, RprConfig):
        return _rpr(stage, pilot)
    if isinstance(stage, RsrConfig):
        return _rsr(stage, families, pilot)
    if isinstance(stage, SftStageConfig):
        lent = min(tasks, families * (stage.references_per_family or tasks)) * stage.references
        rows = sum(1 for _ in read_rows(stage.data, recipe.sandbox))
        return lent, lent * pilot.gate_s + (lent + rows) * stage.epochs * pilot.actor_s + pilot.sync_s
    if isinstance(stage, RigStageConfig):
        episodes = min(stage.max_tasks, tasks) * recipe.rig.rollouts * (recipe.rig.rounds + 1)
        return episodes, episodes * pilot.episode_s
    return 0, 0


def _rpr(stage: RprConfig, pilot: Pilot) -> tuple[float, float]:
    batch = stage.tasks_per_step * stage.rollouts_per_task * _growth(stage.rollouts_per_task, stage.retries, pilot)
    phases = stage.phases(stage.critic.cold_start)
    steps, actor_steps, has_critic = len(phases), phases.count("ppo"), stage.uses_critic
    playing = steps * batch * pilot.episode_s
    updating = has_critic * steps * batch * pilot.critic_s + actor_steps * (batch * pilot.actor_s + pilot.sync_s)
    return steps * batch, max(playing, updating) if stage.max_staleness else playing + updating


def _rsr(stage: RsrConfig, families: int, pilot: Pilot) -> tuple[float, float]:
    discovery, rewrite, rate = stage.discovery, stage.rewrite, pilot.discovery_rate
    most = families * stage.sft.max_per_family if stage.sft.max_per_family else float("inf")
    attempts = discovery.attempts * _growth(1, discovery.retries, pilot)
    successes = min(attempts * rate, most)
    helped = successes * (1 if discovery.teacher else 1 - discovery.scaffolds.count("plain") / len(discovery.scaffolds))
    helped *= rewrite.enabled
    runbooks = helped * (1 if rewrite.planner == "extract" else rewrite.runbooks)
    tries = sum((1 - rate) ** n for n in range(rewrite.executions)) if rewrite.until_accepted else rewrite.executions
    executions = runbooks * tries
    examples = min(successes - helped + executions * rate, most)
    shortened = min(1.0, (discovery.max_turns or pilot.turns) / pilot.turns)
    played = attempts * shortened + executions + (0 if rewrite.planner == "extract" else runbooks)
    seconds = played * pilot.episode_s + examples * stage.sft.epochs * pilot.actor_s + pilot.sync_s
    return attempts + executions, seconds


def _growth(rollouts: int, retries: int, pilot: Pilot) -> float:
    """The factor by which retries are expected to multiply a task's rollouts."""
    return 1 + sum(2**n * (1 - pilot.discovery_rate) ** (rollouts * 2**n) for n in range(retries))
