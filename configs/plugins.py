"""Finds what a recipe names: one of ours, or the user's own as `module:Name`."""

import importlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from .errors import MachineError, UserError, suggest

T = TypeVar("T")
_OURS = ("termrise.", "contextlib")


@dataclass(frozen=True)
class Signature:
    """How termrise calls a kind of plug-in. It gets an `optional` argument only if it has a parameter of that name."""

    positional: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def __str__(self) -> str:
        extra = f", which may also ask for {' and '.join(self.optional)} by name" if self.optional else ""
        return f"f({', '.join(self.positional)}){extra}"


REWARD = Signature(("verdict", "family"), ("trajectory",))
ESTIMATOR = Signature(("batch",), ("values", "config"))
LOSS = Signature(("logprobs", "old_logprobs", "advantages"), ("config",))


class Plugin:
    """A function that a recipe names. Making one checks its signature, and `key` is where the user named it."""

    def __init__(self, name: str, ours: Mapping[str, Callable[..., Any]], key: str, signature: Signature) -> None:
        self._function, self.named = resolve(name, ours, key), f'{key}: "{name}"'
        self._is_users = name not in ours
        try:
            if inspect.isclass(self._function) or inspect.iscoroutinefunction(self._function):
                raise TypeError("it is a class, or async")
            own = inspect.signature(self._function)
            self.asks_for = [name for name in signature.optional if name in own.parameters]
            own.bind(*signature.positional, **dict.fromkeys(self.asks_for))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.named} cannot be called ({error}); make it a plain function {signature}") from error

    def __call__(self, *arguments: Any, **optional: Any) -> Any:
        with users_code(self.named) if self._is_users else nullcontext():
            return self._function(*arguments, **{name: optional[name] for name in self.asks_for})


@contextmanager
def users_code(named: str) -> Iterator[None]:
    """Turns an exception into a message with its place in the user's file. The machine's own failures pass through."""
    try:
        yield
    except (UserError, MachineError):
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        places = zip(frames, traceback.extract_tb(error.__traceback__), strict=True)
        theirs = (place for frame, place in places if not frame.f_globals.get("__name__", "").startswith(_OURS))
        if not (place := next(theirs, None)):
            raise
        raise UserError(
            f"{named} raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno}); correct it, and "
            "the same command goes on"
        ) from error


def stage_class(name: str) -> Any:
    """The user's stage, once it is seen to have what the runner calls."""
    stage: Any = resolve(name, {}, "kind")
    try:
        if not (inspect.isclass(stage.Config) and issubclass(stage.Config, BaseModel)):
            raise TypeError("its Config is no pydantic model")
        inspect.signature(stage).bind("config", "context")
        inspect.signature(stage.run).bind("self", "state")
        if inspect.iscoroutinefunction(stage.run):
            raise TypeError("its run is async")
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f'kind: "{name}" is not a stage ({error}); expected a class with a pydantic model as its Config, '
            "__init__(self, config, context) and run(self, state)"
        ) from error
    return stage


def resolve(name: str, ours: Mapping[str, T], key: str) -> T:
    if name in ours:
        return ours[name]
    module, colon, attribute = name.partition(":")
    if not colon:
        raise UserError(f'{key}: unknown name "{name}"; {suggest(name, ours)} (or give your own as module:Name)')
    try:
        loaded = importlib.import_module(module)
    except (Exception, SystemExit) as error:  # importing runs the user's code, which may raise anything
        raise UserError(f'{key}: cannot load "{name}": {error}. Is the module on PYTHONPATH?') from error
    if not hasattr(loaded, attribute):
        public = [each for each in dir(loaded) if not each.startswith("_")]
        raise UserError(f'{key}: cannot load "{name}": {module} has no such name; {suggest(attribute, public)}')
    return getattr(loaded, attribute)


@contextmanager
def as_invalid() -> Iterator[None]:
    """Within a recipe's validation, so that the loader adds the file and the stage's place to the message."""
    try:
        yield
    except UserError as error:
        raise ValueError(str(error)) from error
