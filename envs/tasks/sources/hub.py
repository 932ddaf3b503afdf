"""A dataset on the Hugging Face Hub as a source: `ORG/NAME@REVISION#PART`."""

import logging
import os
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ....configs.errors import MachineError, UserError, suggest
from ...digests import digest
from ...storage import read_record, write_record
from ..read import MARKERS
from .addresses import folder_name, masked
from .once import once

_log = logging.getLogger(__name__)
_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_REF = r"(?P<revision>refs/(?:pr|convert)/\w+|[^/#]+)"
_SPELLINGS = (
    rf"hf:(?://)?(?:datasets/)?{_REPO}(?:@{_REF})?(?:[/#](?P<part>.*))?",
    rf"https://(?:huggingface|hf)\.co/datasets/{_REPO}(?<!\.git)"
    rf"(?:(?:@|/(?:tree|blob|resolve)/){_REF})?(?:[/#](?P<part>[^?]*))?(?:\?.*)?",
    rf"{_REPO}(?:@(?P<revision>[^#]+))?(?:#(?P<part>.*))?",
)
_TABLES = (".parquet", ".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Dataset:
    repo: str
    revision: str
    part: str
    """A folder, a file or a pattern in it; or else a split, a subset, or SUBSET/SPLIT."""

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision}"


def parse_dataset(source: str) -> Dataset | None:
    match = next(filter(None, (re.fullmatch(spelling, source, re.ASCII) for spelling in _SPELLINGS)), None)
    if not match:
        return None
    return Dataset(match["repo"], unquote(match["revision"] or "main"), unquote(match["part"] or "").strip("/"))


def locate_on_hub(dataset: Dataset, store: Path, split: str) -> list[Path]:
    """`split` is the one that is taken if the dataset has several, and its `part` names none. With "", all are."""
    name = folder_name(dataset.repo.partition("/")[2])
    key = digest(dataset.repo, dataset.revision, dataset.part)
    folder = once(store / "hub" / key, lambda draft: _download(dataset, draft / name))
    record = read_record(folder / "dataset.json")
    return [folder / name / path for path in record["paths"] or _files_of(dataset, record["subsets"], split)]


def _files_of(dataset: Dataset, subsets: dict[str, dict[str, list[str]]], split: str) -> list[str]:
    subset, _, named = dataset.part.partition("/")
    if subset not in subsets:
        subset, named = "default", dataset.part
    splits: dict[str, list[str]] = {}
    for held in [subsets[subset]] if subset in subsets else subsets.values():
        for name, files in held.items():
            splits.setdefault(name, []).extend(files)
    if named and named not in splits:
        known = suggest(named, [*splits, *subsets]) if splits else "correct it"
        raise UserError(f'{dataset}: has no folder, file, subset or split "{dataset.part}"; {known}')
    if not named and (len(splits) < 2 or not split):
        return sorted({file for files in splits.values() for file in files}) or ["."]
    if (named or split) not in splits:
        example = f"{dataset}#{'/'.join(filter(None, (dataset.part, next(iter(splits)))))}"
        raise UserError(f"{dataset}: has the splits {', '.join(splits)}, and no {split}; name one, as in {example}")
    return sorted(set(splits[named or split]))


def _download(dataset: Dataset, folder: Path) -> None:
    """Files wait beside the draft until all have come, so a download that was cut off goes on."""
    from huggingface_hub import HfApi, errors

    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/")
    api = HfApi(endpoint=endpoint or None)
    _log.info("fetching %s from %s", dataset, masked(endpoint) or "the Hugging Face Hub")
    try:
        commit = str(api.dataset_info(dataset.repo, revision=dataset.revision, timeout=30).sha)
        listed = api.list_repo_files(dataset.repo, revision=commit, repo_type="dataset")
        files, paths = _matching(listed, dataset.part)
        waiting = folder.parent.with_name(f".{digest(dataset, commit)}.download")
        only = [f"{dataset.part}/*", *(re.sub(r"([*?[])", r"[\1]", path) for path in paths)] if paths else None
        api.snapshot_download(
            dataset.repo, repo_type="dataset", revision=commit, local_dir=waiting, allow_patterns=only
        )
    except errors.RevisionNotFoundError:
        raise UserError(f'{dataset.repo}: has no revision "{dataset.revision}"; give a branch, tag or commit') from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"{dataset.repo}: the Hugging Face Hub has no such dataset; correct the name, or for a private or gated "
            "one set HF_TOKEN"
        ) from None
    except Exception as error:  # the Hub's client raises its own kinds, and those of its HTTP library
        cause = masked(str(error).strip().partition("\n")[0]) or type(error).__name__
        raise MachineError(f"{dataset}: cannot be fetched from the Hugging Face Hub ({cause})") from None
    if missing := [file for file in files if not (waiting / file).is_file()]:
        raise MachineError(f"{dataset}: the Hub did not give {missing[0]}; run the command again")
    waiting.mkdir(exist_ok=True)
    shutil.rmtree(waiting / ".cache/huggingface", ignore_errors=True)
    waiting.rename(folder)
    about = {"dataset": dataset.repo, "revision": dataset.revision, "commit": commit, "paths": paths}
    write_record(folder.parent / "dataset.json", about | {"subsets": {} if paths else _subsets(dataset, folder, files)})


def _matching(files: list[str], part: str) -> tuple[list[str], list[str]]:
    """The files to download, and the paths that `part` names. If it names none, all files are needed."""
    if part and (inside := [file for file in files if file.startswith(f"{part}/")]):
        return inside, [part]
    matched = [file for file in files if file == part or fnmatchcase(file, part)]
    return matched or files, matched


def _subsets(dataset: Dataset, folder: Path, files: list[str]) -> dict[str, dict[str, list[str]]]:
    """Each subset's splits and their files, as `datasets` finds them. Folders of tasks or of trials have none."""
    names = {Path(file).name for file in files}
    if names & {*MARKERS, "result.json"} or not any(name.lower().endswith(_TABLES) for name in names):
        return {}
    from datasets.data_files import DataFilesDict, get_data_patterns, sanitize_patterns
    from huggingface_hub import DatasetCard

    def splits(config: dict[str, Any]) -> dict[str, list[str]]:
        base, given = str(folder / config.get("data_dir", "")), config.get("data_files")
        patterns = sanitize_patterns(given) if given else get_data_patterns(base)
        if any("://" in pattern for group in patterns.values() for pattern in group):
            raise ValueError("it names files outside the dataset")
        found = DataFilesDict.from_patterns(patterns, base_path=base).items()
        tables = {str(name): sorted(own & {os.path.relpath(path, folder) for path in paths}) for name, paths in found}
        return {name: paths for name, paths in tables.items() if paths}

    own = {file for file in files if file.lower().endswith(_TABLES)}
    try:
        configs = DatasetCard.load(folder / "README.md").data.get("configs") if "README.md" in files else None
        subsets = {str(config.get("config_name", "default")): splits(config) for config in configs or [{}]}
        marked = [str(config["config_name"]) for config in configs or () if config.get("default")]
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        cause = str(error).replace(f"{folder}/", "").partition("\n")[0]
        raise UserError(f"{dataset}: its splits cannot be found ({cause}); name a folder or a file after #") from error
    return subsets | {"default": subsets[marked[0]]} if marked else subsets
