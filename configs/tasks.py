"""The recipe's `tasks` and `eval` sections."""

from typing import Any, Self

from pydantic import Field, model_validator

from .section import Count, Fraction, Names, Positive, Section, Share, Size


class BuiltinConfig(Section):
    families: Names = ()
    """Which of the built-in training families to generate. If empty, all 28 are generated."""
    seed: Count = 0
    """The seed from which the built-in tasks are generated."""
    train: Size = 840
    """How many training tasks are generated from the training families."""
    broad: Count = 0
    """How many further training tasks are generated from the 19 broad families, which teach other programs."""
    validation: Count = 0
    """How many validation tasks are generated from the training families."""
    test: Size = 280
    """How many test tasks are generated from the training families."""
    unseen_phrasing: Count = 56
    """How many held-out tasks are generated in wording that training never shows."""
    unseen_family: Count = 40
    """How many held-out tasks are generated from families that training never shows."""


class SuiteConfig(Section):
    path: Names = Field(min_length=1)
    """The source of the suite's tasks, or a list of sources."""
    repeats: Size | None = None
    """How many attempts each task of the suite gets, in place of `eval.repeats`."""

    @model_validator(mode="before")
    @classmethod
    def _a_path_will_do(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list | tuple) else value


class TasksConfig(Section):
    path: Names = ("builtin",)
    """The [source](../how-to/sources.md) of the tasks, or a list of sources. A source is a folder, a Parquet file, a
    git URL, a Hub or Harbor dataset, or `builtin`."""
    weights: tuple[Positive, ...] = ()
    """Each source's share of the draws, whatever its size. If empty, all tasks are drawn as one source."""
    include: Names = ()
    """Only tasks of `path` that match a [pattern](../how-to/sources.md#choosing-tasks) such as `*_easy` are used."""
    exclude: Names = ()
    """Tasks of `path` that match one of these patterns are left out."""
    validation_path: Names = ()
    """Folders of validation tasks, which steer the run. Their lineages are kept out of training."""
    test_path: Names = ()
    """Folders of test tasks, whose lineages are kept out of training. If there are several, each is a
    [suite](../concepts/pool.md#test-suites) with a pass rate of its own."""
    suites: dict[str, SuiteConfig] = Field(default_factory=dict)
    """Further test suites, by name. Each is a source, or a mapping with `path` and `repeats`."""
    validation_share: Share = 0.0
    """The share of tasks that a stable hash [splits off](../concepts/pool.md#splits) for validation, if there is no
    `validation_path`. A share above 0 never takes none of the tasks, or all of them."""
    test_share: Share = 0.2
    """The share of tasks that a stable hash splits off for testing, if no test folder or suite is given."""
    overlap_words: Size | None = 13
    """How many words in a row a training task must share with a held-out task to be [left
    out](../concepts/pool.md#overlap) as a near copy."""
    infer_families: bool = True
    """If true, a source whose tasks all have one family is [divided by topic](../concepts/pool.md#families)."""
    builtin: BuiltinConfig = BuiltinConfig()

    @property
    def held_out_paths(self) -> list[str]:
        return [*self.test_path, *(path for each in self.suites.values() for path in each.path), *self.validation_path]

    def repeats_of(self, suite: str, config: "EvalConfig") -> int:
        return (self.suites[suite].repeats if suite in self.suites else None) or config.repeats

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights and len(self.weights) != len(self.path):
            raise ValueError(f"path has {len(self.path)} sources and weights {len(self.weights)}: give one for each")
        return self


class EvalConfig(Section):
    temperature: Positive = 1.0
    """The sampling temperature in evaluations. It is the same after every stage."""
    top_p: Fraction = 1.0
    """The nucleus sampling threshold in evaluations. It is the same after every stage."""
    repeats: Size = 1
    """How many attempts each test task gets, in each of a run's evaluations."""
