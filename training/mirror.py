"""The W&B mirror. It never prompts, and no failure of it stops a run."""

import logging
import netrc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from ..configs.schema import Wandb

_log = logging.getLogger(__name__)


class Mirror:
    def __init__(self, config: Wandb, folder: Path, run_id: str, recipe: dict[str, Any]) -> None:
        self._run: Any = None
        mode = choose_mode(config)
        if mode == "disabled":
            return
        with self._harmless():
            import wandb  # slow to import

            self._run = wandb.init(
                project=config.project,
                name=folder.name,
                id=run_id,
                resume="allow" if mode == "online" else None,
                dir=folder,
                mode=mode,
                config=recipe,
                settings=wandb.Settings(silent=True, console="off", init_timeout=30),
            )
            # An axis of our own: W&B drops points whose built-in step goes back, as it does after a resume.
            self._run.define_metric("step")
            self._run.define_metric("*", step_metric="step")
            _log.info("W&B: %s", self._run.url if mode == "online" else f"offline, in {folder / 'wandb'}")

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
                        name: wandb.Table(list(rows[0]), [list(row.values()) for row in rows], allow_mixed_types=True)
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
        try:
            yield
        except Exception as error:
            self._run = None
            _log.warning("W&B is off for the rest of this run, and metrics.jsonl goes on: %s", error)


def choose_mode(config: Wandb) -> Literal["online", "offline", "disabled"]:
    if config.mode != "auto":
        return config.mode
    asked = os.environ.get("WANDB_MODE")
    if asked == "disabled":
        return "disabled"
    logged_in = login_key() or os.environ.get("WANDB_IDENTITY_TOKEN_FILE")
    return "online" if asked != "offline" and logged_in else "offline"


def server_url() -> str:
    return os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai").rstrip("/")


def login_key() -> str:
    """From the environment, or else where `wandb login` keeps it."""
    if key := os.environ.get("WANDB_API_KEY", "").strip():
        return key
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(urlsplit(server_url()).netloc)
    except (OSError, netrc.NetrcParseError):
        return ""
    return entry[2] if entry else ""
