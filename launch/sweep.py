"""A sweep trains one recipe for each combination of some keys' values, and for several seeds."""

import itertools
import json
import logging
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..configs.errors import UserError
from ..configs.loader import load_recipe
from ..configs.redaction import masked_command, redact
from ..envs.digests import digest
from ..envs.folders import claimed
from ..training.evaluation.seeds import SweepRecord
from ..training.runner.checks import check_recipe, require_stages

_log = logging.getLogger(__name__)
_OWN_KEYS = ("run", "run.seed", "run.dir")


@dataclass(frozen=True)
class Sweep:
    source: str
    overrides: Sequence[str]
    varied: Sequence[str]
    """Each as KEY=VALUE,VALUE."""
    seeds: Sequence[int]
    out: Path

    def settings(self) -> dict[str, list[str]]:
        """The overrides of each combination, by the name of its folder."""
        keys = [text.partition("=")[0].strip() for text in (*self.varied, *self.overrides)]
        for key in keys:
            if key in _OWN_KEYS:
                raise UserError(f"{key}: a sweep sets each run's seed and folder; use --seeds and --out")
            if key in keys[: len(self.varied)] and keys.count(key) > 1:
                raise UserError(f"--vary: {key} is given twice; list all of its values in one --vary")
        return {_folder_name(each): list(each) for each in itertools.product(*map(_alternatives, self.varied))}

    def runs(self) -> list[tuple[Path, list[str]]]:
        """Each one's folder and overrides, once every setting is checked. All settings of one seed come first."""
        # Folders are named only after every recipe is read, when all secrets are known.
        recipes = [load_recipe(self.source, [*self.overrides, *keys]) for keys in self.settings().values()]
        settings = {}
        for (name, keys), recipe in zip(self.settings().items(), recipes, strict=True):
            require_stages(recipe)
            check_recipe(recipe)
            group = json.dumps(f"{recipe.wandb.group or self.out.resolve().name}/{name}"[:120])
            settings[name] = [*self.overrides, *keys, f"wandb.group={group}"]
        folders = [(self.out / name / f"seed-{seed}", name, seed) for seed in self.seeds for name in settings]
        return [
            (folder, [*settings[name], f"run.seed={seed}", f"run.dir={json.dumps(str(folder), ensure_ascii=False)}"])
            for folder, name, seed in folders
        ]

    def run(self) -> dict[Path, int]:
        """One run after another, each in a process of its own. Returns the exit status of those that failed."""
        runs, failed = self.runs(), {}
        with claimed(self.out, "sweep", "--out") as folder:
            earlier = SweepRecord.read(path).settings if (path := folder / "sweep.json").exists() else {}
            SweepRecord(settings=earlier | {k: masked_command(v) for k, v in self.settings().items()}).write(path)
            for number, (run, keys) in enumerate(runs, 1):
                _log.info("run %d of %d: %s", number, len(runs), run)
                if status := _train([self.source, *keys]):
                    failed[run] = status
        return failed


def _alternatives(text: str) -> list[str]:
    """`a=1,2` gives `a=1` and `a=2`. Commas within brackets or quotes do not divide."""
    key, _, values = text.partition("=")
    try:
        items = getattr(yaml.compose(listed := f"[{values}]"), "value", [])
    except (yaml.YAMLError, RecursionError):
        items = []
    if len(items) == 1 and isinstance(items[0], yaml.SequenceNode):  # the values were given as a list
        items = items[0].value
    if not (key and items):
        raise UserError(f"--vary: expected KEY=VALUE,VALUE, such as stages.1.actor_lr=1e-6,3e-6, for {redact(key)}")
    return list(dict.fromkeys(f"{key}={listed[item.start_mark.index : item.end_mark.index]}" for item in items))


def _folder_name(keys: Sequence[str]) -> str:
    whole = ",".join(keys) or "default"
    plain = re.sub(r"[^\w.,=+-]", "_", ",".join(masked_command(list(keys))) or whole)[:100]
    return plain if plain == whole else f"{plain}-{digest(whole)[:6]}"


def _train(arguments: Sequence[str]) -> int:
    """A signal is passed on, so that the run saves. Then the sweep ends too."""
    command, signals = [sys.executable, "-m", "termrise.launch", "train", *arguments], []
    # In a session of its own it gets a Ctrl-C once, from here, and not from the terminal as well.
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as process:

        def pass_on(number: int, _: object) -> None:
            signals.append(number)
            process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)

        ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [number for number in ending if signal.getsignal(number) != signal.SIG_IGN]  # nohup ignores one
        before = {number: signal.signal(number, pass_on) for number in heeded}
        status = process.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    if signals:
        sys.exit(128 + signals[0])
    return status
