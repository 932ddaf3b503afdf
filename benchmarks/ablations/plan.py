"""The arms, and which are compared on which tasks."""

from typing import NamedTuple


class Side(NamedTuple):
    arm: str
    stage: str | None = None
    """Without one, its last."""


class Comparison(NamedTuple):
    title: str
    first: Side
    second: Side
    tasks: str = "test"
    """One of `task_sets.TASK_SETS`, or `test` for the runs' own evaluations."""

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second


_FIVE, _QUICKSTART, _EVOLVED, _FIXED = map(Side, ("five-stages", "quickstart", "evolved-pool", "fixed-pool"))
_HARD_FIVE, _HARD_RSR = Side("hard-five-stages"), Side("hard-rsr-alone")
_RIGGED, _UNRIGGED, _GUIDED = map(Side, ("rigged-pool", "unrigged-pool", "guided-pool"))
PARENTS = {
    "rsr-alone": Side(_FIVE.arm, "rsr-1"),
    "fdr": Side(_FIVE.arm, "rsr-1"),
    "fresh-critic": Side(_FIVE.arm, "rsr-2"),
    "evolved-pool": _QUICKSTART,
    "fixed-pool": _QUICKSTART,
    "long-start": _EVOLVED,
    **dict.fromkeys(("long-ppo", "long-grpo", "long-binary"), Side("long-start")),
    _HARD_RSR.arm: Side(_HARD_FIVE.arm, "rsr-1"),
    **dict.fromkeys((_RIGGED.arm, _UNRIGGED.arm, _GUIDED.arm), _HARD_FIVE),
}
"""The stage that each arm branches from. Other arms start from the base model."""
TRAINS_ON = dict.fromkeys(("long-start", "long-ppo", "long-grpo", "long-binary"), "four-steps-train")
TRAINS_ON |= dict.fromkeys((_HARD_FIVE.arm, _HARD_RSR.arm), "mixed-lengths-train")
COMPARISONS = {
    "ppo": Comparison("Five stages against PPO alone", _FIVE, Side("ppo-alone")),
    "rsr": Comparison("Five stages against RSR alone", _FIVE, Side("rsr-alone")),
    "rewrite": Comparison("Rewriting against SFT on raw successes", Side(_FIVE.arm, "rsr-1"), Side("raw-sft")),
    "critic": Comparison("A carried critic against a fresh one", _FIVE, Side("fresh-critic")),
    "reward": Comparison("SPR against FDR", Side(_FIVE.arm, "rpr-1"), Side("fdr")),
    "evolve": Comparison("Evolved against fixed, on generations 1 to 3", _EVOLVED, _FIXED, "generations-1-3"),
    "forgetting": Comparison("Evolved against fixed, on generation 0", _EVOLVED, _FIXED, "generation-0"),
    "long": Comparison("PPO against its starting model", Side("long-ppo"), Side("long-start"), "four-steps"),
    "grpo": Comparison("PPO against GRPO", Side("long-ppo"), Side("long-grpo"), "four-steps"),
    "binary": Comparison("SPR against the binary reward", Side("long-ppo"), Side("long-binary"), "four-steps"),
    "hard": Comparison("Five stages against RSR alone, on long tasks", _HARD_FIVE, _HARD_RSR, "four-steps"),
    "easy": Comparison("The same, on the quickstart's tasks", _HARD_FIVE, _HARD_RSR, "generation-0"),
    "rig": Comparison("Rigged against a pool without help", _RIGGED, _UNRIGGED, "broad"),
    "starts": Comparison("Guided against a pool without help", _GUIDED, _UNRIGGED, "broad"),
    "guide": Comparison("Rigged against guided, with the same references", _RIGGED, _GUIDED, "broad"),
}


def recipe_of(arm: str) -> str:
    return arm if arm == _QUICKSTART.arm else f"ablations/{arm}"


def with_forebears(arm: str) -> list[str]:
    """The oldest first."""
    return [*with_forebears(PARENTS[arm].arm), arm] if arm in PARENTS else [arm]
