"""The arms. Each leaves NAME.json in the benchmark's folder, and one that has is not run again."""

import multiprocessing
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from termrise.configs.errors import MachineError, UserError
from termrise.configs.loader import dump_recipe, load_recipe
from termrise.configs.schema import Recipe
from termrise.configs.stages import RprConfig
from termrise.envs.folders import refuse_changes
from termrise.envs.storage import read_record, write_record, write_text

from .meter import Row, episodes_played, read_rows, training_peak_gib, training_seconds, watch_memory
from .verdicts import RACE_MINUTES

T = TypeVar("T")
Result = dict[str, Any]
ARMS = ("termrise", "search", "trl", "trl-help", "trl-rsr", "termrise-grpo")
_ROLLOUTS = 8  # TRL's default group
# From the base model, many small steps suit a run of minutes. From RSR-1, a step has 64 episodes, as in `hinted`.
_TASKS_FROM_BASE, _TASKS_FROM_RSR = 4, 8
_RSR_MINUTES = 4
_SHARED = {
    "run": ("seed",),
    "model": ("name", "freeze_embeddings", "freeze_layers", "lora"),
    "tasks": ("path", "test_path", "builtin"),
    "sandbox": ("kind", "command_timeout_s", "max_output_bytes"),
    "rollout": ("protocol", "one_line", "summarise", "max_turns", "max_reply_tokens", "max_context_tokens"),
    "eval": ("temperature", "top_p"),
}


def shared_keys(recipe: dict[str, Any]) -> dict[str, Any]:
    """Those in which the two sides may not differ."""
    return {section: {key: recipe[section][key] for key in keys} for section, keys in _SHARED.items()}


def finished(out: Path) -> dict[str, Result]:
    return {name: read_record(path) for name in ("tasks", *ARMS) if (path := out / f"{name}.json").exists()}


@dataclass(frozen=True)
class Benchmark:
    out: Path
    source: str
    overrides: Sequence[str]
    rates: Sequence[float]
    minutes: float | None = None
    lr: float | None = None
    run: Path | None = None
    checkpoints: int = 3
    setups: Sequence[str] = ("generate:4",)

    def recipe(self, *more: str) -> Recipe:
        return load_recipe(self.source, [*self.overrides, "wandb.mode=disabled", *more])

    def run_arms(self, names: Sequence[str]) -> None:
        arms = {
            "termrise": self._termrise,
            "search": self._search,
            "trl": lambda: self._from_base("trl", helped=0),
            "trl-help": lambda: self._from_base("trl-help", helped=_ROLLOUTS // 2),
            "trl-rsr": self._trl_from_rsr,
            "termrise-grpo": self._termrise_grpo,
        }
        needs = {"trl-rsr": "termrise", "termrise-grpo": "trl-rsr"}
        needs |= {} if self.lr else {"trl": "search", "trl-help": "search"}
        for name in names:
            if name in needs and needs[name] not in (*names, *finished(self.out)):
                raise UserError(f"--only: {name} needs the result of {needs[name]}; name that too")
        for name in ARMS:
            if name in names:
                self._once(name, arms[name])

    def _once(self, name: str, work: Callable[[], Result]) -> Result:
        path = self.out / f"{name}.json"
        if not path.exists():
            print(f"running {name}", file=sys.stderr, flush=True)
            write_record(path, work())
        return read_record(path)

    def _fresh(self, name: str) -> Path:
        """An interrupted training starts again, since its clock and its memory would be of two runs."""
        shutil.rmtree(folder := self.out / name, ignore_errors=True)
        folder.mkdir()
        return folder

    def _settled(self, *more: str) -> Recipe:
        """With the precision that `auto` chose once: it chooses by a timing, which could go either way in each arm."""
        from . import work

        prepared = self._once("tasks", lambda: _apart(work.prepare, self.recipe(), self._fresh("tasks")))
        return self.recipe(f"model.precision={prepared['precision']}", *more)

    def _termrise(self) -> Result:
        if not self.run:
            return self._train_termrise("termrise", self._settled())
        stored = read_record(self.run / "run.json")["recipe"]
        given = shared_keys(self.recipe().model_dump(mode="json"))
        refuse_changes(shared_keys(stored), given, f"--run: {self.run} had other settings than this benchmark")
        summary = read_record(self.run / "summary.json")
        if len(summary["stages"]) <= len(stored["stages"]) and not summary.get("ended"):
            raise UserError(f"--run: {self.run} is not finished; finish it, or leave the option out")
        return {**_read_run(self.run), "peak_gib": None}

    def _search(self) -> Result:
        """Each rate gets the whole race, and help, without which too few successes tell the rates apart."""
        trials = []
        for rate in self.rates:
            name, algorithm = f"search-{rate:g}", self._algorithm(_TASKS_FROM_BASE, rate)
            setup = (self.recipe().model.name, algorithm, self._moments(RACE_MINUTES, 1), _ROLLOUTS // 2)
            trials.append(self._once(name, lambda name=name, setup=setup: self._train_trl(name, setup, "validation")))
        best = max(trials, key=lambda trial: (trial["points"][-1]["pass_rate"], trial["reward"]))
        return {"lr": best["lr"], "trials": trials}

    def _from_base(self, name: str, helped: int) -> Result:
        algorithm = self._algorithm(_TASKS_FROM_BASE, self.lr or finished(self.out)["search"]["lr"])
        return self._train_trl(
            name, (self.recipe().model.name, algorithm, self._moments(RACE_MINUTES, self.checkpoints), helped)
        )

    def _trl_from_rsr(self) -> Result:
        """At the rate of the recipe's RPR, or that of `hinted`."""
        algorithm = self._algorithm(_TASKS_FROM_RSR, self.lr or self._rpr().actor_lr)
        common, tried = (self._rsr_actor(), algorithm), {}
        for setup in self.setups if len(self.setups) > 1 else ():  # one step of each
            trial = self._timed_trl(f"setup-{setup.replace(':', '-')}", (*common, [0], 0, *_engine(setup)))
            tried[setup] = trial["episodes"] / trial["seconds"]
        fastest = max(tried, key=tried.get, default=self.setups[0])
        result = self._train_trl("trl-rsr", (*common, self._moments(_RSR_MINUTES, 1), 0, *_engine(fastest)))
        return result | {"setup": fastest, "setups": tried}

    def _termrise_grpo(self) -> Result:
        peer = finished(self.out)["trl-rsr"]
        keys = self._settled().model_dump(mode="json")
        keys["model"]["name"], keys["stages"] = peer["model"], [peer["algorithm"] | {"steps": peer["steps"]}]
        keys.pop("steer", None)
        return self._train_termrise("termrise-grpo", Recipe.model_validate(keys))

    def _rsr_actor(self) -> str:
        actor = Path(finished(self.out)["termrise"]["run"], "stages", "rsr-1", "actor")
        if not actor.is_dir():
            raise UserError(f"{actor}: missing; termrise's run must have a stage rsr-1, and stay where it was")
        return str(actor)

    def _rpr(self) -> RprConfig:
        stages = *self.recipe().stages, *load_recipe("hinted", []).stages
        return next(stage for stage in stages if isinstance(stage, RprConfig))

    def _algorithm(self, tasks: int, lr: float) -> RprConfig:
        taken = self._rpr().model_dump(include={"reward", "divisors", "temperature", "weight_decay", "max_grad_norm"})
        return RprConfig(
            kind="rpr", advantage="grpo", tasks_per_step=tasks, rollouts_per_task=_ROLLOUTS, actor_lr=lr, **taken
        )

    def _moments(self, minutes: float, count: int) -> list[float]:
        return [60 * (self.minutes or minutes) * (number + 1) / count for number in range(count)]

    def _train_termrise(self, name: str, recipe: Recipe) -> Result:
        folder = self._fresh(name)
        write_text(folder / "recipe.yaml", dump_recipe(recipe))
        command = [
            sys.executable,
            "-m",
            "termrise.launch",
            "train",
            str(folder / "recipe.yaml"),
            f"run.dir={folder}/run",
        ]
        with watch_memory(metrics := folder / "run" / "metrics.jsonl") as peaks:
            if status := subprocess.run(command, stdout=sys.stderr).returncode:
                raise MachineError(f"{name}: termrise train ended with status {status}; its message is above")
        return {**_read_run(folder / "run"), "peak_gib": training_peak_gib(peaks, read_rows(metrics))}

    def _timed_trl(self, name: str, settings: tuple[Any, ...]) -> Result:
        """`settings` are those of a `grpo.Setup`. The training is kept, in case the evaluation is interrupted."""
        from . import grpo, work

        recipe, setup = self._settled(), grpo.Setup(*settings)
        folder, prepared = self.out / name, self.out / "tasks.json"
        if not (trained := folder / "trained.json").exists():
            with watch_memory(self._fresh(name) / "metrics.jsonl") as peaks:
                _apart(work.train_trl, recipe, setup, prepared, folder)
            rows = read_rows(folder / "metrics.jsonl")
            rewards = [row["reward"] for row in rows if row["phase"] == "grpo"]
            about = {"model": setup.model, "algorithm": setup.algorithm.model_dump(mode="json", exclude_unset=True)}
            about |= {"lr": setup.algorithm.actor_lr, "minutes": setup.moments_s[-1] / 60}
            measured = {"steps": len(rewards), "reward": fmean(rewards), "peak_gib": training_peak_gib(peaks, rows)}
            write_record(trained, about | measured | _totals(rows))
        return read_record(trained)

    def _train_trl(self, name: str, settings: tuple[Any, ...], split: str = "test") -> Result:
        from . import work

        trained = self._timed_trl(name, settings)
        recipe, folder, prepared = self._settled(), self.out / name, self.out / "tasks.json"
        clock = training_seconds(read_rows(folder / "metrics.jsonl"))
        scores = _apart(work.score, recipe, [folder / "checkpoints" / stage for stage in clock], prepared, split)
        points = [_point(stage, clock[stage], score) for stage, score in zip(clock, scores, strict=True)]
        return {**trained, "points": points}


def _engine(setup: str) -> tuple[str, int]:
    engine, _, micro_batch = setup.partition(":")
    return engine, int(micro_batch)


def _apart(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _read_run(run: Path) -> Result:
    rows = read_rows(run / "metrics.jsonl")
    clock, stages = training_seconds(rows), read_record(run / "summary.json")["stages"]
    points = [_point(stage["name"], clock[stage["name"]], stage["eval"]) for stage in stages if stage["evaluated"]]
    return {"run": str(run), "points": points, **_totals(rows)}


def _totals(rows: Sequence[Row]) -> Result:
    return {"seconds": max(training_seconds(rows).values()), "episodes": episodes_played(rows)}


def _point(name: str, seconds: float, evaluation: Result) -> Result:
    return {"name": name, "seconds": seconds, **{key: evaluation[key] for key in ("pass_rate", "n", "ci95", "errors")}}
