"""Uploads an export to the Hugging Face Hub, with the user's own login."""

import re
from pathlib import Path

from ...configs.errors import MachineError, UserError
from .destination import MANIFEST


def check_upload(repo: str) -> None:
    """Before the export, which can take minutes."""
    from huggingface_hub import get_token

    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repo, re.ASCII):
        raise UserError(f'--push-to-hub: expected a repository such as my-org/my-model, got "{repo}"')
    if not get_token():
        raise UserError("--push-to-hub: you are not logged in to the Hub; run `hf auth login`, or set HF_TOKEN")


def upload(folder: Path, repo: str, is_model: bool, public: bool) -> str:
    """Returns the commit's URL. A repository that exists keeps its visibility."""
    from huggingface_hub import HfApi

    api, kind = HfApi(), "model" if is_model else "dataset"
    try:
        name = api.create_repo(repo, repo_type=kind, private=not public, exist_ok=True).repo_id
        stale = ["model*.safetensors", "model.safetensors.index.json"] if is_model else None  # loaders would mix them
        commit = api.upload_folder(
            repo_id=name, repo_type=kind, folder_path=folder, ignore_patterns=[MANIFEST], delete_patterns=stale
        )
    except Exception as error:  # the client has many kinds, from three libraries
        status, cause = getattr(getattr(error, "response", None), "status_code", 500), " ".join(str(error).split())
        if status < 429:
            raise UserError(
                f"--push-to-hub: the Hub refused {repo} ({cause[:300]}); check the name, and that your token may "
                f"write to it. The export is in {folder}"
            ) from error
        raise MachineError(f"--push-to-hub: the upload failed ({cause[:300]}); the export is in {folder}") from error
    return commit.commit_url
