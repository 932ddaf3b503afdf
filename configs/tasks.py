"""The recipe's `tasks` and `eval` sections."""

from typing import Any, Self

from pydantic import Field, model_validator

from .section import Count, Fraction, Names, Positive, Section, Share, Size


class BuiltinConfig(Section):
    families: Names = ()
    """Which trained families to generate. With none, all 28."""
    seed: Count = 0
    """Of the instances."""
    train: Size = 840
    """Instances of the trained families, to train on."""
    validation: Count = 0
    """The same, to steer by."""
    test: Size = 280
    """The same, to report on."""
    unseen_phrasing: Count = 56
    """Instances in wording that training never shows."""
    unseen_family: Count = 40
    """Instances of families that training never shows."""


class SuiteConfig(Section):
    path: Names = Field(min_length=1)
    """One source or a list."""
    repeats: Size | None = None
    """In place of `eval.repeats`."""

    @model_validator(mode="before")
    @classmethod
    def _a_path_will_do(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list | tuple) else value


class TasksConfig(Section):
    path: Names = ("builtin",)
    """One [source](../how-to/sources.md) or a list: folders, Parquet files, git URLs, Hub or Harbor datasets, or `builtin`."""
    weights: tuple[Positive, ...] = ()
    """One for each source: its share of the draws, whatever its size. Without them all tasks are one source."""
    include: Names = ()
    """[Patterns](../how-to/sources.md#choosing-tasks), such as `*_easy`. Only the tasks of `path` that match one are used."""
    exclude: Names = ()
    """Tasks of `path` that match one of these patterns are left out."""
    validation_path: Names = ()
    """Held-out folders to steer by. Their lineages are kept out of training."""
    test_path: Names = ()
    """The same, to report on. Each of several is a [suite](../concepts/pool.md#test-suites), with a row of its own."""
    suites: dict[str, SuiteConfig] = Field(default_factory=dict)
    """More test suites, by name. Each is a source, or has `path` and `repeats`."""
    validation_share: Share = 0.0
    """Without such a folder, this share is [split off](../concepts/pool.md#splits) by a stable hash: never none or all."""
    test_share: Share = 0.2
    """The same, for the test split."""
    overlap_words: Size | None = 13
    """A near copy of a held-out task is [left out](../concepts/pool.md#overlap) if they share so many words in a row."""
    infer_families: bool = True
    """A source whose tasks all have one family is [divided by topic](../concepts/pool.md#families)."""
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
    """The same for every stage."""
    top_p: Fraction = 1.0
    """The same for every stage."""
    repeats: Size = 1
    """Attempts at each test task, in each of a run's evaluations."""
