"""A dataset in Harbor's registry file as a source: `NAME@VERSION`, or `REGISTRY.json#NAME@VERSION`."""

import json
import logging
import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from ....configs.errors import MachineError, UserError, suggest
from ...digests import digest
from ...storage import first_problem, read_record, write_record
from ..read import Broken
from .addresses import masked, refuse_unescaped
from .git import checkout
from .once import once

_log = logging.getLogger(__name__)
HARBOR_REGISTRY = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json"
REGISTRY_SOURCE = re.compile(
    r"(?:(?P<registry>[^#]+\.json(?:\?[^#]*)?)#|(?=[^@]*@))(?P<name>\w[\w.-]*)(?:@(?P<version>\w[\w.+-]*))?"
)


class _Entry(BaseModel):
    path: str
    git_url: str | None = None
    git_commit_id: str | None = None


class _Dataset(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    version: str
    tasks: list[object]


def locate_in_registry(source: re.Match[str], store: Path) -> list[Path | Broken]:
    """A registry at a URL is asked once for each dataset, so that a resumed run has the same tasks."""
    registry = source["registry"] or os.environ.get("TERMRISE_REGISTRY") or HARBOR_REGISTRY
    name, version = source["name"], source["version"]
    if not registry.startswith(("http://", "https://")):
        file = Path(registry).expanduser()
        if not file.is_file():
            raise UserError(f"{masked(registry)}: no such file; give Harbor's registry.json, or its URL")
        return _fetch(_choose(file.read_bytes(), registry, name, version), store, file.parent)[0]
    refuse_unescaped(registry)
    kept = store / "registry" / digest(masked(registry), name, version)
    if kept.is_dir():
        rows = read_record(kept / "tasks.json")["tasks"]
        found = [(store / row).resolve() if isinstance(row, str) else Broken(**row) for row in rows]
        if all(item.exists() for item in found if isinstance(item, Path)):
            return found
    found, complete = _fetch(_choose(_download(registry), masked(registry), name, version), store, None)
    if complete:
        rows = [vars(item) if isinstance(item, Broken) else os.path.relpath(item, store.resolve()) for item in found]
        once(kept, lambda draft: write_record(draft / "tasks.json", {"tasks": rows}))
    return found


def _download(url: str) -> bytes:
    import httpx

    _log.info("reading the registry %s", masked(url))
    try:
        response = httpx.get(url, follow_redirects=True, timeout=30)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise MachineError(
            f"{masked(url)}: Harbor's registry cannot be reached ({type(error).__name__}); check the network, or name "
            "a copy of it in TERMRISE_REGISTRY"
        ) from None
    if not response.is_success:
        kind = UserError if response.is_client_error else MachineError
        raise kind(f"{masked(url)}: the registry answers {response.status_code}; check the address and your access")
    return response.content


def _choose(content: bytes, registry: str, name: str, version: str | None) -> _Dataset:
    try:
        datasets = TypeAdapter(list[_Dataset]).validate_python(json.loads(content))
    except (ValueError, RecursionError) as error:
        cause = first_problem(error) if isinstance(error, ValidationError) else error
        raise UserError(f"{registry}: is not a Harbor registry, which lists datasets as JSON ({cause})") from error
    if not (versions := {dataset.version: dataset for dataset in datasets if dataset.name == name}):
        raise UserError(f'{registry}: has no dataset "{name}"; {suggest(name, {each.name for each in datasets})}')
    if not version and len(versions) == 1:
        (version,) = versions
    if version not in versions:
        raise UserError(f"{registry}: give {name} one of its versions after @: {', '.join(versions)}")
    return versions[version]


def _fetch(dataset: _Dataset, store: Path, beside: Path | None) -> tuple[list[Path | Broken], bool]:
    """And whether every repository could be fetched. Only a registry file, which is `beside`, may name local tasks."""
    found: list[Path | Broken] = []
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    where, complete = f"{dataset.name}@{dataset.version}", True
    for number, task in enumerate(dataset.tasks, 1):
        try:
            entry = _Entry.model_validate(task)
        except ValidationError as error:
            found.append(Broken(f"{dataset.name}-{number}", f"{where}, task {number}: {first_problem(error)}"))
            continue
        path = PurePosixPath(entry.path)
        if entry.git_url and not path.is_absolute() and ".." not in path.parts and entry.path.isprintable():
            groups[entry.git_url, entry.git_commit_id or "HEAD"].append(str(path))
        elif beside and not entry.git_url:  # Harbor looks from the working directory
            places = (Path(entry.path).expanduser(), beside / entry.path)
            missing = Broken(path.name, f"{where}: {entry.path}: no such folder")
            found.append(next(filter(os.path.isdir, places), missing))
        else:
            found.append(Broken(path.name, f'{where}: "{entry.path}" is not a folder in a git repository'))
    for (url, commit), paths in groups.items():
        try:
            refuse_unescaped(url)
            clone = checkout(url, commit, store, () if "." in paths else sorted(set(paths)))
        except UserError as error:
            found += [Broken(Path(path).name, str(error)) for path in paths]
            complete = False
            continue
        for relative in paths:
            whole = (folder := Path(os.path.realpath(clone / relative))).is_dir() and folder.is_relative_to(clone)
            found.append(folder if whole else Broken(Path(relative).name, f'{masked(url)}: has no folder "{relative}"'))
    return found, complete
