"""A stage's model as it is published: weights, tokenizer, sampling, card and the settings for Harbor."""

import json
import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ...configs.schema import RolloutConfig
from ...configs.tasks import EvalConfig
from ...envs.dedup.fingerprints import FILE as FINGERPRINTS
from ...envs.dedup.fingerprints import read_fingerprints
from ...training.rollout.template import ChatTemplate
from ...training.run.checksums import CHECKSUMS, checksum_of
from ...training.run.records import Checksums, ModelStamp, StageRecord, shared_settings
from .card import model_card, without_paths
from .serving import Serving
from .source import StoredRun, checked

_INDEX, _ADAPTER = "model.safetensors.index.json", "adapter"
# Only what is named here is copied, so neither code nor a pickle travels with the model.
_COPIED = (
    *("model*.safetensors", _INDEX, "chat_template.jinja", "additional_chat_templates/*.jinja", "tokenizer.json"),
    *("tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt", "added_tokens.json"),
    *("special_tokens_map.json", f"{_ADAPTER}/adapter_model.safetensors"),
)
_CLEANED = ("config.json", "tokenizer_config.json", "*processor_config.json", f"{_ADAPTER}/adapter_config.json")
# Keys by which a loader would be sent to code, or to a file elsewhere.
_POINTERS = (
    *("auto_map", "custom_pipelines", "name_or_path", "attn_implementation", "attn_implementation_internal"),
    *("experts_implementation", "transformers_weights", "cache_dir", "base_model_name_or_path", "auto_mapping"),
)


class _Settings(BaseModel):
    rollout: RolloutConfig = RolloutConfig()
    eval: EvalConfig = EvalConfig()
    sandbox: SandboxConfig = SandboxConfig()


def write_model(source: StoredRun, only: str | None, folder: Path) -> dict[str, Any]:
    """Returns the stage whose model it is, and the protocol that it was trained on."""
    history, stage = _choose(source, only)
    actor = str(stage.actor)
    settings = checked(_Settings, source.read(f"{actor}/termrise.json", ModelStamp).settings, source.inside(actor))
    _copy(source, actor, folder)
    _check_weights(folder, source.inside(actor))
    _check_sums(source, actor, folder)
    config, template = _load(folder, source.inside(actor))
    sampling = {"do_sample": True, "temperature": settings.eval.temperature, "top_p": settings.eval.top_p, "top_k": 0}
    tokens = {name: getattr(template.tokenizer, name) for name in ("bos_token_id", "pad_token_id")}
    _write_json(folder / "generation_config.json", {**sampling, **tokens, "eos_token_id": sorted(template.end_ids)})
    kept, taught_by = shared_settings(settings.model_dump(mode="json")), list(map(without_paths, stage.taught_by))
    ModelStamp(role="actor", settings=kept, taught_by=taught_by).write(folder / "termrise.json")
    source.find(f"{actor}/{FINGERPRINTS}")  # which refuses a link that leads out of the run
    read_fingerprints(source.inside(actor)).write(folder)
    serving = Serving(
        name=f"termrise-{stage.name}",
        trained=settings.rollout,
        sampling=settings.eval,
        dtype="float32" if source.in_fp32 else "bfloat16",
        positions=getattr(config.get_text_config(), "max_position_embeddings", None),
        model_type=config.model_type,
        thinks="<think>" in str(template.tokenizer.chat_template),
        multimodal=hasattr(config, "vision_config"),
    )
    (folder / "serve.sh").write_text(serving.script(), encoding="utf-8")
    (folder / "harbor.yaml").write_text(serving.harbor_job(), encoding="utf-8")
    stored = str(config.dtype or "float32").removeprefix("torch.")
    (folder / "README.md").write_text(model_card(source, history, stage, serving, stored), encoding="utf-8")
    return {"stage": stage.name, "protocol": settings.rollout.protocol}


def _choose(source: StoredRun, only: str | None) -> tuple[list[StageRecord], StageRecord]:
    """The stages up to the one that was asked for, and of them the one that made its model."""
    source.stage_names(only)
    names = [stage.name for stage in source.finished]
    if only is not None and only not in names:
        raise UserError(f"--stage: {only} has not finished, so it has no model yet; wait, or name an earlier stage")
    history = source.finished[: names.index(only) + 1] if only else source.finished
    if only and history[-1].rolled_back:
        raise UserError(f"--stage: {only} was rolled back, so the run has no model of it; name a stage that was kept")
    if not history or not history[-1].actor:
        raise UserError(
            f"{source.path}: no stage{f' up to {only}' if only else ''} has left a trained model; "
            "export once one has finished and been kept"
        )
    return history, next(stage for stage in history if stage.actor == history[-1].actor)


def _copy(source: StoredRun, actor: str, folder: Path) -> None:
    root = source.inside(actor)
    for pattern in (*_COPIED, *_CLEANED):
        source.inside(f"{actor}/{Path(pattern).parent}")
        for name in (path.relative_to(root) for path in root.glob(pattern)):
            if found := source.find(f"{actor}/{name}"):
                (folder / name).parent.mkdir(exist_ok=True)
                if pattern in _CLEANED:
                    _write_json(folder / name, _cleaned(_read_json(found)))
                else:
                    shutil.copyfile(found, folder / name)


def _cleaned(keys: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _cleaned(value) if isinstance(value, dict) else value
        for key, value in keys.items()
        if key.lstrip("_") not in _POINTERS and not key.endswith(("_file", "_files"))
    }


def _check_weights(folder: Path, origin: Path) -> None:
    present, wanted = {path.name for path in folder.glob("*.safetensors")}, {"model.safetensors"}
    if (folder / _INDEX).exists():
        shards = _read_json(origin / _INDEX).get("weight_map")
        wanted = set(map(str, shards.values())) if isinstance(shards, dict) and shards else wanted
    for name in sorted(wanted):
        if name not in present:
            raise UserError(f"{origin}: {name} is missing; put it back, or name another stage")
        try:
            with safe_open(folder / name, "numpy"):
                pass
        except SafetensorError as error:
            raise UserError(f"{origin / name}: is damaged ({error}); put it back, or name another stage") from error


def _check_sums(source: StoredRun, actor: str, folder: Path) -> None:
    """Of the copied weights, if the run recorded any."""
    name = f"{actor}/{CHECKSUMS}"
    recorded = source.read(name, Checksums).crc32 if source.find(name) else {}
    for path in (path for path in folder.glob("*.safetensors") if path.name in recorded):
        if checksum_of(path) != recorded[path.name]:
            origin = source.inside(actor) / path.name
            raise UserError(f"{origin}: is not as the run wrote it; put it back, or name another stage")


def _load(folder: Path, origin: Path) -> tuple[Any, ChatTemplate]:
    """From the cleaned copy. transformers renders a chat template in Jinja's sandbox."""
    from transformers import AutoConfig, AutoTokenizer  # slow to import

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        return config, ChatTemplate(tokenizer)
    except Exception as error:  # tokenizers raises bare Exceptions, and a template may raise anything
        cause = str(error).strip().partition("\n")[0].replace(str(folder), str(origin)).removeprefix("model.name: ")
        raise UserError(
            f"{origin}: its config, tokenizer or chat template is damaged ({cause}); put it back"
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path}: is not a JSON object ({error}); put back the file that the run wrote") from error


def _write_json(path: Path, keys: dict[str, Any]) -> None:
    path.write_text(json.dumps(keys, indent=2) + "\n", encoding="utf-8")
