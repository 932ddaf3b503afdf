"""Reads a recipe: its parents first, then its own keys, then `key=value` overrides."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from .errors import UserError, suggest
from .messages import explain, locate, spelled
from .redaction import MASK, masked, masks_in, without_masks
from .schema import Recipe
from .text import parse_yaml, read_text

SHIPPED = Path(__file__).parent / "recipes"
Layer = tuple[str, dict[str, Any]]  # where some keys came from, and those keys


def load_recipe(source: str | None, overrides: Sequence[str] = (), defaults: dict[str, Any] | None = None) -> Recipe:
    """The checked recipe from a file or a shipped recipe's name. `defaults` lie under all else."""
    layers = _layers(_find(source, Path()), ()) if source else []
    data: dict[str, Any] = {}
    for _, keys in [("", without_masks(defaults or {})), *layers]:
        data = _merge(data, keys)
    if source and isinstance(data.setdefault("run", {}), dict) and "dir" not in (layers[-1][1].get("run") or {}):
        # Never inherited: a child recipe would otherwise land in its parent's run.
        data["run"]["dir"] = f"runs/{Path(source).stem}"
    overridden = [_override(data, text) for text in overrides]
    masked(data)  # so that no later message has its secrets
    for path in masks_in(data):
        where = f"{_origin(path, overridden, layers)}: {spelled(path)}"
        raise UserError(f"{where}: {MASK} stands for a secret that was left out; put the secret back in its place")
    try:
        return Recipe.model_validate(data)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            path = locate(problem)
            lines.append(f"{_origin(path, overridden, layers)}: {explain(problem, path)}")
        raise UserError("\n".join(lines)) from None  # a traceback would quote the values


def dump_recipe(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False)


def shipped() -> dict[str, Path]:
    return {str(file.relative_to(SHIPPED).with_suffix("")): file for file in sorted(SHIPPED.rglob("*.yaml"))}


def _find(source: str, folder: Path) -> Path:
    path = folder / Path(source).expanduser()
    if path.is_file():
        return path
    if source in shipped():
        return shipped()[source]
    raise UserError(f"{path}: no such recipe file, and no shipped recipe has that name; {suggest(source, shipped())}")


def _layers(path: Path, children: tuple[Path, ...]) -> list[Layer]:
    if path.resolve() in children:
        raise UserError(f"{path}: extends: the recipe inherits from itself; remove one `extends`")
    keys = parse_yaml(read_text(path), str(path))
    if not isinstance(keys, dict):
        raise UserError(f"{path}: expected keys such as `model:` and `stages:`, or `extends: quickstart`")
    parent = keys.pop("extends", None)
    if parent is None:
        return [(str(path), keys)]
    if not isinstance(parent, str):
        raise UserError(f"{path}: extends: expected one file or shipped recipe's name")
    return [*_layers(_find(parent, path.parent), (*children, path.resolve())), (str(path), keys)]


def _merge(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    merged = dict(parent)
    for key, value in child.items():
        below = merged.get(key)
        merged[key] = _merge(below if isinstance(below, dict) else {}, value) if isinstance(value, dict) else value
    return merged


def _override(data: dict[str, Any], text: str) -> tuple[str, ...]:
    """Applies one `key=value`, and returns the key's path."""
    key, equals, value = text.partition("=")
    path = tuple(re.findall(r"[^.\[\]\s]+", key))
    if not equals or not path:
        raise UserError(f'command line: expected key=value, such as run.seed=1, got "{_start_of(text)}"')
    node: Any = data
    for depth, part in enumerate(path):
        above = ".".join(path[:depth])
        slot: str | int = part
        if isinstance(node, list):
            if not part.isdecimal() or int(part) >= len(node):
                raise UserError(f"command line: {key}: {above} is a list of {len(node)}; give an index, counted from 0")
            slot = int(part)
        elif not isinstance(node, dict):
            raise UserError(f"command line: {key}: {above} is a single value and has no keys")
        if depth == len(path) - 1:
            # Only lists, mappings and YAML's own words are parsed, so that `run.dir=010` stays as typed.
            structured = value.startswith(("[", "{", '"', "'")) or value in ("null", "true", "false")
            node[slot] = parse_yaml(value, f"command line: {key}") if structured else value
        else:
            if isinstance(node, dict) and node.get(slot) is None:
                node[slot] = {}
            node = node[slot]
    return path


def _start_of(text: str) -> str:
    """Up to where a value seems to begin, since that may be a secret."""
    return re.sub(r"(?s)([:\s]).+", rf"\1{MASK}", text)


def _origin(path: tuple[str | int, ...], overridden: list[tuple[str, ...]], layers: list[Layer]) -> str:
    """The place where the user wrote the key at `path`."""
    words = tuple(map(str, path))
    if path and any(words[: len(key)] == key[: len(words)] for key in overridden):
        return "command line"
    for name, node in reversed(layers):
        try:
            for part in path:
                node = node[part]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            continue
        return name
    return layers[-1][0] if layers else "command line"
