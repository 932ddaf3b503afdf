"""Holds a model from the Hub to one commit, so that a resume, a branch and every rank load the same weights."""

import os
from pathlib import Path

from pydantic import Field

from ...configs.errors import UserError
from ...configs.model import ModelConfig, split_revision
from ...configs.schema import Recipe
from ...envs.storage import Record

RECORD = "model.json"


class PinnedModel(Record):
    name: str
    revision: str | None
    commit: str = Field(pattern=r"^[0-9a-f]{40}$")


def pin_model(recipe: Recipe, folder: str | Path | None) -> Recipe:
    """To the commit that `folder`, or else a branch's parent, began with; or to the one that the revision is now."""
    model = recipe.model
    name, revision = model.asked
    if os.path.isdir(name):
        return recipe
    kept = _kept(folder, name)
    if not kept or kept.revision != revision:
        origin = Path(recipe.run.branch_from or "").expanduser().resolve()
        run = origin.parent.parent if origin.parent.name == "stages" else origin
        kept = _kept(run if recipe.run.branch_from else None, name)
        if kept and revision not in (None, kept.revision) and commit_of(name, revision) != kept.commit:
            raise UserError(f"model.revision: {run} trained the commit {kept.commit}; give that, or no revision")
    return recipe.model_copy(update={"model": model.at(kept.commit if kept else commit_of(name, revision))})


def keep_commit(model: ModelConfig, folder: Path) -> None:
    if model.commit:
        PinnedModel(name=model.asked[0], revision=model.asked[1], commit=model.commit).write(folder / RECORD)
    else:
        (folder / RECORD).unlink(missing_ok=True)


def commit_of(name: str, revision: str | None) -> str:
    """With no network, it is the commit that was last downloaded."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except errors.RevisionNotFoundError:
        raise UserError(f'model.revision: {name} has no revision "{revision}"; give a branch, tag or commit') from None
    except (OSError, ValueError) as error:
        raise unloadable(name, error) from error


def model_folder(source: str, file: str) -> Path:
    """The folder on this machine that holds `file`, if the model has one."""
    name, revision = split_revision(source)
    if os.path.isdir(name):
        return Path(name)
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision)).parent
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        status = getattr(getattr(error, "response", None), "status_code", 404)
        if status == 429 or status >= 500:  # which says nothing of whether it has one
            raise unloadable(name, error) from error
        return Path(name)


def unloadable(name: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(f'model.name: cannot load "{name}"; give a model\'s folder or its Hugging Face name ({cause})')


def _kept(folder: str | Path | None, name: str) -> PinnedModel | None:
    if not folder or not (path := Path(folder).expanduser() / RECORD).is_file():
        return None
    return record if (record := PinnedModel.read(path)).name == name else None
