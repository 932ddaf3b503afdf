"""Which schema a stage has: one of ours by its `kind`, or the user's own by `module:Name`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    PrivateAttr,
    Tag,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_snake
from pydantic_core import to_jsonable_python

from .errors import suggest
from .plugins import as_invalid, stage_class
from .stages import STORED, EvolveStageConfig, RigStageConfig, RprConfig, RsrConfig, SftStageConfig, StageConfig


class UserStageConfig(StageConfig):
    """A stage that is named as `module:Name`. Its other keys are those of that class's `Config`."""

    model_config = ConfigDict(extra="allow")
    _options: BaseModel | None = PrivateAttr(None)

    @property
    def options(self) -> BaseModel:
        return self._options or stage_class(self.kind).Config.model_validate(self.model_extra)

    @property
    def label(self) -> str:
        """The class's name, as in `my_stage`."""
        return re.sub(r"[^a-z0-9]+", "_", to_snake(self.kind.partition(":")[2])).strip("_")[:40] or "stage"

    def describe(self) -> str:
        return f"your own stage, {self.kind}"

    @model_validator(mode="wrap")
    @classmethod
    def _by_its_own_config(cls, given: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        if info.context == STORED or not isinstance(given, dict):
            return validate(given)
        with as_invalid():
            config = stage_class(given["kind"]).Config
        keys = {key: value for key, value in given.items() if key != "kind"}
        known = {field.alias or name for name, field in config.model_fields.items()}
        for key in keys.keys() - known if config.model_config.get("extra") != "allow" else ():
            raise ValueError(f"{key}: is no key of {given['kind']}; {suggest(str(key), known or ['kind'])}")
        options = config.model_validate(keys)
        stage = validate(_plain(options.model_dump(by_alias=True)) | {"kind": given["kind"]})
        stage._options = options
        return stage


def _plain(value: Any) -> Any:
    """As JSON holds it. Sets are sorted, since a resume compares recipes and each process orders a set differently."""
    if isinstance(value, dict):
        value = {key: _plain(item) for key, item in value.items()}
    elif isinstance(value, set | frozenset | list | tuple):
        value = [_plain(item) for item in (value if isinstance(value, list | tuple) else sorted(value, key=repr))]
    return to_jsonable_python(value, fallback=repr)


def _kind_of(stage: Any) -> str | None:
    """Anything that has no keys goes to the first kind, which then says so."""
    kind = stage.get("kind") if isinstance(stage, dict) else getattr(stage, "kind", "rsr")
    return kind and ("user" if ":" in str(kind) else str(kind))


STAGE_KINDS: dict[str, type[StageConfig]] = {
    config.model_fields["kind"].default: config
    for config in (RsrConfig, RprConfig, SftStageConfig, EvolveStageConfig, RigStageConfig)
}
AnyStageConfig = Annotated[
    Annotated[RsrConfig, Tag("rsr")]
    | Annotated[RprConfig, Tag("rpr")]
    | Annotated[SftStageConfig, Tag("sft")]
    | Annotated[EvolveStageConfig, Tag("evolve")]
    | Annotated[RigStageConfig, Tag("rig")]
    | Annotated[UserStageConfig, Tag("user")],
    Discriminator(_kind_of),
]


def parse_stage(keys: dict[str, Any]) -> StageConfig:
    return TypeAdapter(AnyStageConfig).validate_python(keys)
