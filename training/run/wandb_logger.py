"""The W&B mirror. It never prompts, no failure of it stops a run, and the user's own W&B settings win over ours."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ...configs.redaction import masked, masked_command, masks_in, redact
from ...configs.schema import WandbConfig

if TYPE_CHECKING:
    from wandb import Settings

_log = logging.getLogger(__name__)


class WandbLogger:
    def __init__(self, config: WandbConfig, folder: Path, run_id: str, recipe: dict[str, Any]) -> None:
        self._run: Any = None
        recipe = masked(recipe)
        with self._harmless():
            if (mode := choose_mode(config)) == "disabled":
                return
            import wandb  # slow to import

            ours = {"project": masked(config.project), "run_name": folder.name, "run_id": run_id, "root_dir": folder}
            ours |= {"silent": True, "console": "off", "init_timeout": 30}
            ours |= {"resume": "allow"} if mode == "online" else {}
            ours |= {"run_group": masked(config.group)} if config.group else {}
            theirs = user_settings()
            own, tags = theirs.model_fields_set, dict.fromkeys([*masked(config.tags), *(theirs.run_tags or ())])
            settings = {name: value for name, value in ours.items() if name not in own}
            settings |= {} if mode == "online" else {"mode": mode}
            if any(masks_in(recipe)):  # saved code includes the working tree's changes, and so perhaps the recipe
                settings["save_code"] = False
            self._run = wandb.init(config=recipe, tags=list(tags) or None, settings=wandb.Settings(**settings))
            # An axis of our own: W&B drops points whose built-in step goes back, as it does after a resume.
            self._run.define_metric("step")
            self._run.define_metric("*", step_metric="step")
            _log.info("W&B: %s", self._run.url or f"offline, in {self._run.settings.wandb_dir}")

    def log(self, step: int, metrics: Mapping[str, float | None]) -> None:
        if self._run:
            with self._harmless():
                self._run.log({"step": step, **{name: value for name, value in metrics.items() if value is not None}})

    def tables(self, tables: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
        """Each in place of the last of its name."""
        if self._run:
            with self._harmless():
                import wandb

                self._run.log(
                    {
                        name: wandb.Table(list(rows[0]), list(map(_cells, rows)), allow_mixed_types=True)
                        for name, rows in tables.items()
                        if rows
                    }
                )

    def close(self) -> None:
        if self._run:
            with self._harmless():
                self._run.finish()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        """wandb records the command line, which it reads from `sys.argv` and has no setting for."""
        command, sys.argv = sys.argv, masked_command(sys.argv)
        try:
            yield
        except Exception as error:
            self._run = None
            _log.warning("W&B is off for the rest of this run, and metrics.jsonl goes on: %s", error)
        finally:
            sys.argv = command


def _cells(row: Mapping[str, Any]) -> list[Any]:
    return [redact(cell) if isinstance(cell, str) else cell for cell in row.values()]


def choose_mode(config: WandbConfig) -> Literal["online", "offline", "disabled"]:
    """Of the recipe's mode and the user's own, the one that holds more back."""
    if config.mode == "disabled" or (settings := user_settings()).mode == "disabled":
        return "disabled"
    if config.mode == "offline" or settings.mode in ("offline", "dryrun"):
        return "offline"
    from wandb.errors import AuthenticationError

    try:
        return "online" if settings.identity_token_file or login_key(settings) else "offline"
    except AuthenticationError:  # wandb then says what is wrong with the key
        return "online"


def user_settings() -> "Settings":
    """As wandb reads them: the user's settings file, the working directory's, and then the environment."""
    import wandb

    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(settings_system=str(folder / "settings"), quiet=True)
    for _ in range(2):  # the second time for the file under WANDB_DIR, where `wandb offline` then writes
        settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
    return settings


def login_key(settings: "Settings") -> str:
    """From the settings, or else where `wandb login` keeps it. Raises wandb's error if it is malformed."""
    from wandb.sdk.lib.wbauth import read_netrc_auth

    return settings.api_key or read_netrc_auth(host=settings.base_url) or ""
