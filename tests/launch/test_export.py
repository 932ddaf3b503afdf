import json
import shutil
import sys
import zlib
from contextlib import closing
from functools import partial

import atif
import pytest
import torch
from datasets import load_dataset
from filelock import FileLock
from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from scripted import ScriptedSampler, fence, read_lines, with_template
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import RolloutConfig
from termrise.envs.logs.detect import read_log
from termrise.envs.logs.rows import read_rows
from termrise.envs.storage import write_record
from termrise.envs.wrappers.stack import open_env
from termrise.launch.export.export import export
from termrise.launch.inference import inference_recipe
from termrise.training.ranks import Ranks
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.scaffolds import StateMachine
from termrise.training.rollout.stream import Rollouts
from termrise.training.rollout.template import ChatTemplate
from termrise.training.stages.sft.chats import read_chat

ACTOR = "stages/rpr-1/actor"


@pytest.fixture
def run(request, tmp_path, tmp_path_factory, train):
    """A copy of one real run under LoRA, so every test has a run that was moved."""
    if not (original := tmp_path_factory.getbasetemp() / "exported-run").exists():
        keys = ["model.lora.rank=2", "eval.temperature=0.7", "eval.top_p=0.9", "stages.0.discovery.hints=true"]
        train(request.getfixturevalue("easy_recipe"), f"run.dir={original}", *keys)
    return shutil.copytree(original, tmp_path / "moved")


def edit(path, change):
    keys = json.loads(path.read_text())
    change(keys)
    path.write_text(json.dumps(keys))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_loads_plainly_and_samples_as_it_was_evaluated(run, tmp_path):
    before = contents(run)
    with FileLock(run / ".lock"):
        about = export(run, out := tmp_path / "out", "model")
    assert about["stage"] == "rpr-1" and contents(run) == before
    adapter = "adapter/adapter_model.safetensors"
    assert (out / adapter).read_bytes() == (run / ACTOR / adapter).read_bytes()
    assert "base_model_name_or_path" not in (out / "adapter/adapter_config.json").read_text()
    assert (out / "model.safetensors").read_bytes() == (run / ACTOR / "model.safetensors").read_bytes()
    model, tokenizer = AutoModelForCausalLM.from_pretrained(out), AutoTokenizer.from_pretrained(out)
    sampling = model.generation_config
    assert (sampling.do_sample, sampling.temperature, sampling.top_p, sampling.top_k) == (True, 0.7, 0.9, 0)
    assert sampling.eos_token_id == [tokenizer.convert_tokens_to_ids("<|im_end|>")]
    asked = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], return_tensors="pt")
    assert model.generate(**asked, max_new_tokens=1).shape[1] == asked["input_ids"].shape[1] + 1
    recipe, _ = inference_recipe(str(out), None, ())
    assert (recipe.rollout.protocol, recipe.rollout.max_turns, recipe.eval.top_p) == ("scripted:AlwaysRight", 2, 0.9)

    card, result = ModelCard.load(out / "README.md"), json.loads((run / "summary.json").read_text())["stages"][-1]
    assert [each.metric_value for each in card.data.eval_results] == [result["eval"]["pass_rate"]]
    assert "{:.1%} to {:.1%}".format(*result["eval"]["ci95"]) in card.text
    assert "the tasks' hints" in card.text and "not trained on Terminus-2" in card.text
    assert not [name for name, data in contents(out).items() if str(tmp_path.parent).encode() in data]


def test_the_card_speaks_of_runbooks_only_if_there_were_any(run, tmp_path):
    export(run, out := tmp_path / "out", "model")
    assert "runbook" in (out / "README.md").read_text()
    edit(run / "stages/rsr-1/stage.json", lambda keys: keys["config"]["rewrite"].update(enabled=False))
    export(run, out, "model")
    assert "runbook" not in (out / "README.md").read_text()


def test_a_rolled_back_stage_is_named_and_not_exported(run, tmp_path):
    taught_by = ["the teacher /srv/models/big <script>|"]
    edit(run / "summary.json", lambda keys: keys["stages"][1].update(taught_by=taught_by))
    back = {"rolled_back": True, "evaluated": False, "actor": "stages/rsr-1/actor"}
    edit(run / "summary.json", lambda keys: keys["stages"][2].update(back))
    about = export(run, out := tmp_path / "out", "model")
    assert about["stage"] == "rsr-1"
    assert (out / "model.safetensors").read_bytes() == (run / "stages/rsr-1/actor/model.safetensors").read_bytes()
    card = (out / "README.md").read_text()
    assert "| rpr-1 | rolled back |" in card and r"the teacher big \<script\>\|" in card
    for stage, complaint in (("rpr-1", "rolled back"), ("base", "has left a trained model"), ("rsr1", '"rsr-1"')):
        with pytest.raises(UserError, match=complaint):
            export(run, out, "model", stage)


@pytest.mark.parametrize("chosen", ["float32", "bfloat16"])
def test_the_model_is_served_in_the_precision_that_auto_chose(run, tmp_path, chosen):
    edit(run / "run.json", lambda keys: keys["recipe"]["model"].update(precision="auto"))
    edit(run / "run.json", lambda keys: keys.update(precision={"cpu": chosen}))
    export(run, tmp_path / "model", "model")
    assert f"--dtype {chosen}" in (tmp_path / "model/serve.sh").read_text()


def test_nothing_of_a_run_is_executed_or_passed_on(run, tmp_path, monkeypatch):
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    for name in ("planted.py", f"{ACTOR}/planted.py", f"{ACTOR}/pytorch_model.bin"):
        (run / name).write_text(code)
    monkeypatch.syspath_prepend(run)
    edit(run / "run.json", lambda keys: keys["recipe"]["rollout"].update(protocol="planted:Protocol"))
    edit(run / ACTOR / "termrise.json", lambda keys: keys["settings"]["rollout"].update(protocol="planted:Protocol"))
    edit(run / ACTOR / "termrise.json", lambda keys: keys["settings"]["sandbox"].update(pass_env=["HOME"]))
    edit(run / ACTOR / "config.json", lambda keys: keys.update(auto_map={"AutoConfig": "planted.Config"}))
    for what in ("model", "trajectories", "sft"):
        export(run, tmp_path / what, what)
    files = contents(tmp_path / "model")
    assert not {"planted.py", "pytorch_model.bin"} & files.keys()
    assert b"auto_map" not in files["config.json"] and b"pass_env" not in files["termrise.json"]
    (run / ACTOR / "chat_template.jinja").write_text(
        f"{{{{ cycler.__init__.__globals__.__builtins__.exec({code!r}) }}}}"
    )
    with pytest.raises(UserError, match="unsafe"):
        export(run, tmp_path / "model", "model")
    assert not (tmp_path / "ran").exists() and "planted" not in sys.modules


@pytest.mark.parametrize(
    ("name", "what"), [(f"{ACTOR}/tokenizer.json", "model"), (ACTOR, "model"), ("stages/rsr-1", "trajectories")]
)
def test_no_link_is_followed_out_of_the_run(run, tmp_path, name, what):
    (run / name).symlink_to((run / name).rename(tmp_path / "outside"))
    with pytest.raises(UserError, match="leads out of the run"):
        export(run, tmp_path / "out", what)
    assert not list(tmp_path.glob("*out")) and not list(tmp_path.glob(".out*"))


def test_a_bad_run_is_refused_and_the_earlier_export_stays(run, tmp_path):
    export(run, out := tmp_path / "out", "sft")
    earlier = contents(out)
    whole = (weights := run / ACTOR / "model.safetensors").read_bytes()
    write_record(run / ACTOR / "checksums.json", {"crc32": {weights.name: zlib.crc32(whole)}})
    export(run, tmp_path / "whole", "model")
    assert not (tmp_path / "whole/checksums.json").exists()
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(UserError, match="is not as the run wrote it"):
        export(run, out, "model")
    weights.write_bytes(whole[:-9])
    with pytest.raises(UserError, match=r"model\.safetensors: is damaged"):
        export(run, out, "model")
    edit(run / "summary.json", lambda keys: keys["stages"][-1].update(actor="../out"))
    with pytest.raises(UserError, match="leads out of the run"):
        export(run, out, "model")
    rows = run / "stages/rsr-1/sft.atif.jsonl"
    rows.write_text(rows.read_text().replace('"format_version": 1', '"format_version": 98'))
    with pytest.raises(UserError, match=r"sft\.atif\.jsonl, line 1: has format version 98"):
        export(run, out, "sft")
    edit(run / "summary.json", lambda keys: keys.update(format_version=99))
    with pytest.raises(UserError, match=r"summary\.json: has format version 99"):
        export(run, out, "trajectories")
    assert contents(out) == earlier


def test_only_an_export_is_replaced(cli, run, tmp_path):
    export(run, out := tmp_path / "out", "trajectories")
    replaced = cli("export", run, "--out", out, "--what", "sft")
    assert (replaced.returncode, [path.name for path in out.glob("[!.]*")]) == (0, ["train.jsonl"])
    (out / "notes.txt").write_text("mine")
    for place, complaint in ((out, "holds notes.txt"), (tmp_path, "not a termrise export"), (run / "x", "within")):
        with pytest.raises(UserError, match=complaint):
            export(run, place, "sft")
    assert (out / "notes.txt").read_text() == "mine"
    with pytest.raises(UserError, match="is not a termrise run"):
        export(out, tmp_path / "other", "sft")


def test_a_live_runs_trajectories_are_valid_and_held_out_ones_apart(run, tmp_path):
    edit(run / "summary.json", lambda keys: keys["stages"].pop())
    played = sum(len(read_lines(file)) for file in run.glob("stages/*/episodes.atif.jsonl"))
    odd = read_lines(file := run / "stages/rpr-1/episodes.atif.jsonl")[0]
    odd["extra"]["termrise"]["task"] = "../../$(x)\n" + "y" * 300
    file.write_text(f'{file.read_text()}{json.dumps(odd)}\ndamaged\n{{"half": ')
    about = export(run, out := tmp_path / "out", "trajectories")
    assert (about["training"], about["held-out"], about["skipped"]) == (played + 1, 3, 1)
    (held_out,) = json.loads((run / "stages/base/passed.json").read_text())["passed"]
    rows = list(read_rows([str(out)], SandboxConfig()))
    assert len(rows) == played + 4
    for row in rows:
        atif.Trajectory.model_validate(row.value)
        ours, apart = row.value["extra"]["termrise"], row.file.is_relative_to(out / "held-out/test")
        assert (read_log(row.value).task == held_out) == ours["held_out"] == apart
        assert row.file.parent.name == ours["stage"] and row.value["agent"]["model_name"] == "llama"


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call><|im_end|>"


@pytest.mark.parametrize("protocol", ["bash", "tools"])
def test_a_chat_is_what_rsr_trained_on_and_trl_trains_on_it(run, tmp_path, tokenizer, make_task, protocol):
    config, commands = RolloutConfig(protocol=protocol), ["echo here", "echo done > out.txt"]
    replies = [*map(fence, [*commands, "exit"])]
    if protocol == "tools":
        tokenizer = with_template(tokenizer, "qwen2_5")
        replies = [*(calling("bash", command=command) for command in commands), calling("finish")]
    template = ChatTemplate(tokenizer, config)
    policy = TokenPolicy(ScriptedSampler(tokenizer, replies), template, 4096)
    with closing(Rollouts(config, policy, partial(open_env, config=SandboxConfig()), Ranks())) as rollouts:
        job = Job(make_task(), 0, Sampling(1.0), partial(StateMachine, ["echo", "echo"]))
        (episode,) = rollouts.submit([job]).result()
    (run / "stages/rsr-1/sft.atif.jsonl").write_text(json.dumps(episode.atif("model")) + "\n")
    edit(run / "run.json", lambda keys: keys["recipe"]["rollout"].update(protocol=protocol))
    export(run, out := tmp_path / "out", "sft")

    data = load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
    (helped,), (stripped,) = episode.segments, episode.without_scaffolding().segments
    assert len(stripped.ids) < len(helped.ids)
    model = AutoModelForCausalLM.from_pretrained(run / ACTOR, dtype=torch.float32)
    arguments = SFTConfig(tmp_path / "trl", max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
    trainer = SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer)
    assert template.decode(trainer.train_dataset[0]["input_ids"]).strip() == template.decode(stripped.ids)
    assert trainer.train().training_loss > 0
    (chat,) = (read_chat(row, rollouts.protocol) for row in read_rows([str(out)], SandboxConfig()))
    assert template.render(chat.messages, chat.tools, finished=True).strip() == template.decode(stripped.ids)
    assert len(chat.taught) == 3
