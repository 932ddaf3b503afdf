"""Uploads an export to the Hugging Face Hub, with the user's own login."""

import re
from pathlib import Path

from ...configs.errors import MachineError, UserError
from .export import MANIFEST
from .trajectories import HELD_OUT, TRAINING

# What an earlier upload may have left, and a loader would mix with the new files.
_STALE = {"model": ["model*.safetensors*"], "trajectories": [f"{TRAINING}/*", f"{HELD_OUT}/*"], "sft": None}


def check_upload(repo: str) -> None:
    """Before the export, which can take minutes."""
    from huggingface_hub import get_token

    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repo, re.ASCII):
        raise UserError(f'--push-to-hub: expected a repository such as my-org/my-model, got "{repo}"')
    if not get_token():
        raise UserError("--push-to-hub: you are not logged in to the Hub; run `hf auth login`, or set HF_TOKEN")


def upload(folder: Path, repo: str, what: str, public: bool) -> str:
    """Returns the commit's URL. Nothing becomes public unasked, and held-out trajectories never do."""
    from huggingface_hub import HfApi

    api, kind = HfApi(), "model" if what == "model" else "dataset"
    left_out = [MANIFEST, f"{HELD_OUT}/*"] if public else [MANIFEST]
    try:
        name = api.create_repo(repo, repo_type=kind, private=not public, exist_ok=True).repo_id
        if not (public or api.repo_info(name, repo_type=kind).private):
            raise UserError(
                f"--push-to-hub: {name} is public; add --public, or name another. The export is in {folder}"
            )
        commit = api.upload_folder(
            repo_id=name, repo_type=kind, folder_path=folder, ignore_patterns=left_out, delete_patterns=_STALE[what]
        )
    except UserError:
        raise
    except Exception as error:  # the client has many kinds, from three libraries
        status, cause = getattr(getattr(error, "response", None), "status_code", 500), " ".join(str(error).split())
        if status < 429:
            raise UserError(
                f"--push-to-hub: the Hub refused {repo} ({cause[:300]}); check the name, and that your token may "
                f"write to it. The export is in {folder}"
            ) from error
        raise MachineError(f"--push-to-hub: the upload failed ({cause[:300]}); the export is in {folder}") from error
    return commit.commit_url
