"""Builds the Env of a task, inside its stack of wrappers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from ...configs.errors import UserError
from ...configs.messages import explain
from ...configs.plugins import resolve
from ...configs.sandbox import SandboxConfig
from ..env import Env, TaskEnv
from ..tasks.read import read_task
from ..tasks.task import Task, Wrapping
from . import easier, harder
from .code import Code, SandboxedHooks
from .hooks import LocalHooks
from .kinds import Rules, Setup, Wrapper, WrapperError
from .layers import ChainEnv, RulesEnv, SetupEnv


class Chain(Wrapper):
    then: str
    """The folder of the second task, below the one that holds the first."""


LIBRARY: dict[str, type[Wrapper]] = {
    "distraction": harder.Distraction,
    "fails-first": harder.FailsFirst,
    "noisy-output": harder.NoisyOutput,
    "look-alikes": harder.LookAlikes,
    "missing-tool": harder.MissingTool,
    "cut-output": harder.CutOutput,
    "tight-budget": harder.TightBudget,
    "hint": easier.Hint,
    "claim-guard": easier.ClaimGuard,
    "preview": easier.Preview,
    "reference-hint": easier.ReferenceHint,
    "head-start": easier.HeadStart,
}
_ALL = {**LIBRARY, "setup": easier.Given, "code": Code, "chain": Chain}


def kind_of(name: str, key: str = "name") -> type[Wrapper]:
    """A task's files can name any importable thing, so nothing but a wrapper's class is ever called."""
    kind = resolve(name, _ALL, key)
    if not (isinstance(kind, type) and issubclass(kind, Setup | Rules | Chain)):
        raise UserError(f'{key}: "{name}" is not a subclass of termrise.envs.wrappers.Setup or Rules')
    return kind


def open_env(task: Task, config: SandboxConfig) -> Env:
    """Nothing is started yet. Raises WrapperError."""
    env: Env = TaskEnv(task, config)
    for wrapping in task.wrappers:
        wrapper = build(wrapping, task)
        if isinstance(wrapper, Chain):
            env = ChainEnv(env, partial(TaskEnv, _second(wrapper), config))
        elif isinstance(wrapper, Code):
            try:
                env = RulesEnv(env, SandboxedHooks(wrapper, env, config))
            except ValueError as error:
                raise WrapperError(wrapping.name, str(error)) from error
        else:
            env = (SetupEnv if isinstance(wrapper, Setup) else RulesEnv)(env, LocalHooks(wrapping.name, wrapper, env))
    return env


def with_chained(task: Task) -> list[Task]:
    """Every task that its episodes hold."""
    wrappers = (build(wrapping, task) for wrapping in task.wrappers)
    try:
        return [task, *(_second(wrapper) for wrapper in wrappers if isinstance(wrapper, Chain))]
    except WrapperError:  # the gate names it
        return [task]


def uses_reference(task: Task) -> bool:
    """A wrapper that cannot be found may do so."""
    try:
        return any(kind_of(wrapping.name).uses_reference for wrapping in task.wrappers)
    except UserError:
        return True


def is_eased(task: Task) -> bool:
    """An author's wrappers may help, so they count."""
    try:
        kinds = [kind_of(wrapping.name) for wrapping in task.wrappers]
    except UserError:
        return True
    return any(not kind.harder or kind in (Code, easier.Given) for kind in kinds)


def build(wrapping: Wrapping, task: Task) -> Wrapper:
    """A class's own `__init__` is left to its first hook's thread, where it has a time limit."""
    if wrapping.problem:
        raise WrapperError(wrapping.name, wrapping.problem)
    try:
        kind = kind_of(wrapping.name)
        options, wrapper = _checked(kind, wrapping.options), object.__new__(kind)
    except (Exception, SystemExit) as error:  # a user's class may raise anything
        raise WrapperError(wrapping.name, str(error) if isinstance(error, UserError) else repr(error)) from error
    vars(wrapper).update(options, task=task, strength=wrapping.strength)
    return wrapper


def _second(chain: Chain) -> Task:
    folder = chain.task.path.parent
    try:
        if not (path := (folder / chain.then).resolve()).is_relative_to(folder):
            raise UserError(f"options.then: {chain.then} is outside {folder}; move that task inside")
        return replace(read_task(path).bare, bundle=chain.task.bundle)
    except (UserError, ValueError, OSError) as error:
        raise WrapperError("chain", str(error)) from error


def _checked(kind: type[Wrapper], options: Mapping[str, Any]) -> dict[str, Any]:
    model = options_of(kind)
    try:
        return dict(model.model_validate(options))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(explain(first, ("options", *first["loc"]), model.model_fields or ["no option"])) from error


_options: dict[type[Wrapper], type[BaseModel]] = {}


def options_of(kind: type[Wrapper]) -> type[BaseModel]:
    if kind in _options:
        return _options[kind]
    hints = get_type_hints(kind, include_extras=True)
    names = [name for name in hints if name not in Wrapper.__annotations__ and not name.startswith("_")]
    fields: dict[str, Any] = {name: (hints[name], getattr(kind, name, ...)) for name in names}
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return _options.setdefault(kind, create_model(kind.__name__, __config__=config, **fields))
