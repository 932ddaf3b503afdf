"""The model card. Its figures are the run's own, and whatever the run says stays text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import yaml

from ...configs.redaction import redact
from ...configs.rpr_parts import GuidanceConfig
from ...configs.stages import RsrConfig, SftStageConfig
from ...training.evaluation.limits import limits_met
from ...training.run.records import Gain, Rate, StageRecord
from .serving import Serving
from .source import StoredRun, checked


def model_card(
    source: StoredRun, history: Sequence[StageRecord], stage: StageRecord, serving: Serving, dtype: str
) -> str:
    base, on_hub = source.base_model
    results = [
        {
            "task": {"type": "text-generation"},
            "dataset": {"type": "termrise-held-out", "name": without_paths(name), "split": "test"},
            "metrics": [{"type": "pass_rate", "name": "Pass rate", "value": round(rate.pass_rate, 4)}],
        }
        for name, rate in [("The run's own held-out tasks", stage.eval), *stage.eval.suites.items()]
    ]
    front = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        **({"base_model": base} if on_hub else {}),
        "tags": ["termrise", "terminal-agent"],
        "model-index": [{"name": serving.name, "results": results}],
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _text, "rate": _rate, "gain": _gain}
    recipe = source.recipe
    body = environment.get_template("card.md.jinja").render(
        base=base,
        commit=source.base_commit,
        stage=stage,
        history=[(each, list(_method(source, each))) for each in history],
        later=[each.name for each in source.finished[len(history) :]],
        parent=recipe.run.branch_from and Path(recipe.run.branch_from).name,
        builtin=recipe.tasks.path == ("builtin",) and not (recipe.tasks.test_path or recipe.tasks.suites),
        lora=bool(recipe.model.lora),
        repeated=stage.eval.episodes > stage.eval.n,
        limits=limits_met(stage.eval.limits),
        serving=serving,
        dtype=dtype,
    )
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n{body}"


def without_paths(text: str) -> str:
    """An absolute path or a URL keeps only its last part."""
    return re.sub(r"(?<![\w.-])(?:\w+:/|~|\.{1,2})?/(?:[^\s/]*/)*", "", redact(text))


def _method(source: StoredRun, stage: StageRecord) -> Iterator[str]:
    """Sentences on what a stage did."""
    config = source.config_of(stage.name)
    kind = config.get("kind")
    if kind == "rsr":
        yield from _rsr(checked(RsrConfig, config, source.path / "stages" / stage.name))
    elif kind == "rpr":
        advantage, loss = str(config.get("advantage")), config.get("loss", "ppo")
        how = {"grpo": "group-relative advantages", "gae": "a critic"}.get(advantage, f"the estimator {advantage}")
        yield f"RPR: PPO with {how} and the reward {config.get('reward', 'spr')}, up to {config.get('steps')} steps."
        yield from [f"The policy loss was {loss}."] * (loss != "ppo")
        yield from ["Shorter successes earned more."] * bool(config.get("length_penalty"))
        if guidance := config.get("guidance"):
            yield _guidance(checked(GuidanceConfig, guidance, source.path / "stages" / stage.name))
        yield from ["It was also trained towards a teacher's probabilities."] * bool(config.get("distillation"))
    elif kind == "sft":
        sft = checked(SftStageConfig, config, source.path / "stages" / stage.name)
        sources = ["a dataset"] * bool(sft.data) + [_references(sft.references_per_family)] * sft.references
        yield f"Supervised fine-tuning on {' and on '.join(sources)}."
    elif kind == "evolve":
        yield "Added harder generations of the training tasks, and trained nothing."
    elif kind == "rig":
        reference = ", which could use their reference solutions" if source.recipe.rig.use_reference else ""
        yield f"Gave training tasks wrappers that make them easier or harder{reference}, and trained nothing."
    elif kind:
        yield f"A stage of the user's own, {kind}. This card does not know what it learned from."
    if stage.rolled_back:
        yield "It was rolled back, so its training is not in these weights."
        decisions: Iterator[dict[str, Any]] = (row for _, row in source.rows(f"stages/{stage.name}/decisions.jsonl"))
        yield from (str(row.get("text", "")) for row in decisions if row.get("kind") == "rollback")


def _references(per_family: int | None) -> str:
    return "reference solutions" + f", of up to {per_family} tasks in each family" * bool(per_family)


def _guidance(config: GuidanceConfig) -> str:
    sources = ["earlier passes"] * config.passes + [_references(config.references_per_family)] * config.references
    return f"Help: some episodes were forced to start along {' or '.join(sources)}, and those tokens were trained on."


def _rsr(config: RsrConfig) -> Iterator[str]:
    discovery, rewrite = config.discovery, config.rewrite
    retries = " and retries of those that failed" * bool(discovery.retries)
    yield f"RSR: up to {discovery.attempts} attempts at discovery{retries}, then fine-tuning on verified episodes."
    scaffolds = [name for name in dict.fromkeys(discovery.scaffolds) if name != "plain"]
    helps = {
        f"scaffolds ({', '.join(scaffolds)})": scaffolds,
        "the tasks' hints": discovery.hints,
        "example episodes": discovery.examples,
        "the first tokens of the model's own passes on like tasks": discovery.openings,
        "a teacher that played in the model's place": discovery.teacher,
        "imported successes": discovery.imported,
    }
    yield f"Help in discovery: {'; '.join(what for what, given in helps.items() if given) or 'none'}."
    if not (any(helps.values()) or discovery.harness):
        return
    if not rewrite.enabled:
        yield "Helped successes were trained on as they were, with the help stripped."
        return
    planner = {"extract": "extracted from it", "policy": "written by the model", "endpoint": "written by another model"}
    examples = ", with example episodes" if rewrite.examples else ""
    yield (
        f"A helped success was done again from a runbook {planner[rewrite.planner]}{examples}, "
        "and the help was stripped before training."
    )


def _text(value: object) -> str:
    """On one line, with no path, and with nothing that Markdown or HTML would act on."""
    line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", without_paths(str(value))).encode(errors="replace").decode()
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", line)


def _rate(rate: Rate) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(rate.pass_rate, *rate.ci95)


def _gain(gain: Gain) -> str:
    return "{:+.1f} points ({:+.1f} to {:+.1f}), p = {:.2g}".format(*(100 * x for x in (gain.gain, *gain.ci95)), gain.p)
