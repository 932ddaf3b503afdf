"""Finds what a recipe names: one of ours, or the user's own as `module:Name`."""

import importlib
from collections.abc import Mapping
from typing import TypeVar

from .errors import UserError, suggest

T = TypeVar("T")


def resolve(name: str, ours: Mapping[str, T], key: str) -> T:
    if name in ours:
        return ours[name]
    module, colon, attribute = name.partition(":")
    if not colon:
        raise UserError(f'{key}: unknown name "{name}"; {suggest(name, ours)} (or give your own as module:Name)')
    try:
        return getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:  # importing runs the user's code, which may raise anything
        raise UserError(f'{key}: cannot load "{name}": {error}. Is the module on PYTHONPATH?') from error
