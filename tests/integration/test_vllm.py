"""The vLLM sampler against real servers, with tiny random models."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import psutil
import pytest
import torch

from scripted import VLLM_PYTHON
from termrise.configs.errors import MachineError, UserError
from termrise.configs.schema import Recipe
from termrise.training.models.actor import load_tokenizer, write_actor
from termrise.training.models.weights import Weights
from termrise.training.ranks import free_port
from termrise.training.rollout.sampler import Request
from termrise.training.samplers.vllm.sampler import open_vllm
from tiny_models import actor_from, disturb, logprob_gaps, sampled_episodes, save_tiny, with_reply

pytestmark = pytest.mark.integration
# Longer than a block of vLLM's cache, so that a cache which outlived its weights would show.
PROMPTS = [[*range(10, 310)], [*range(10, 310), 7], [5, 6, 7]]
CLOSE, FAR = 0.02, 0.2
LORA = {"rank": 4}


@contextmanager
def vllm(model, hardware, folder, actor=None, lora=None, tokens=2048, **keys):
    recipe = Recipe(
        model={"name": model, "lora": lora},
        rollout={"sampler": "vllm"},
        vllm={"python": VLLM_PYTHON, **keys},
        parallel={"offload_idle": True},
    )
    with open_vllm(recipe, actor or model, load_tokenizer(model), tokens, hardware, folder) as sampler:
        yield sampler


def gap(sampler, model, hardware):
    return logprob_gaps(model, sampled_episodes(sampler, PROMPTS, 16, 0.7), hardware, 0.7).mean()


def follows(sampler, model, hardware, close=CLOSE):
    for _ in range(3):
        assert gap(sampler, model, hardware) < close
        disturb(model)
        assert gap(sampler, model, hardware) > FAR
        sampler.load(Weights(model, hardware.ranks), sampler.version + 1)
    return gap(sampler, model, hardware) < close


def processes_of(server):
    return psutil.Process(server._process.pid).children(recursive=True)


def all_end(processes):
    def lives(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return len(processes) > 1 and not any(map(lives, processes))


@pytest.fixture(scope="module")
def base(tmp_path_factory, tokenizer):
    return save_tiny("qwen3", tmp_path_factory.mktemp("base"), tokenizer)


@pytest.mark.slow
class TestServersThatTermriseStarts:
    @pytest.fixture(scope="class")
    @classmethod
    def pair(cls, base, cpu, tmp_path_factory):
        folder = tmp_path_factory.mktemp("run")
        with vllm(base, cpu, folder, replicas=2, restarts=1, share_gpus=True) as sampler:
            yield sampler, actor_from(base, cpu)
            processes = processes_of(sampler._replicas[0].server)
            assert len(list(folder.glob("sync/*"))) <= 2
        assert all_end(processes)
        assert not (folder / "sync").exists()

    def test_logprobs_follow_checkpoints(self, pair, cpu):
        assert follows(*pair, cpu)

    def test_they_listen_on_loopback_alone(self, pair):
        sockets = [s for process in processes_of(pair[0]._replicas[0].server) for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert sockets

    def test_an_episode_stays_on_one_replica_and_stops_where_asked(self, pair):
        def served():
            pages = [httpx.get(f"{replica.url}/metrics").text.splitlines() for replica in pair[0]._replicas]
            return [
                sum(float(x.split()[-1]) for x in page if x.startswith("vllm:request_success_total")) for page in pages
            ]

        before, request = served(), Request([5, 6], 6, frozenset(), 1.0, 1e-9, 3, episode=11)  # so, greedy
        whole = asyncio.run(pair[0].sample(request)).ids.tolist()
        cut = asyncio.run(pair[0].sample(replace(request, stop_ids=frozenset({*range(900)} - {*whole} | {whole[2]}))))
        assert (len(whole), cut.ids.tolist()) == (6, whole[: whole.index(whole[2]) + 1])
        assert [now - then for now, then in zip(served(), before, strict=True)] == [0, 2]

    def test_a_reply_goes_on_under_new_weights(self, pair, cpu):
        sampler, model = pair
        replies, version = [], sampler.version
        request = Request([5, 6], 1500, frozenset(), 1.0, 1.0, 0)
        thread = threading.Thread(target=lambda: replies.append(asyncio.run(sampler.sample(request))))
        disturb(model)
        thread.start()
        time.sleep(0.5)
        sampler.load(Weights(model, cpu.ranks), sampler.version + 1)
        thread.join()
        gaps, versions = logprob_gaps(model, [with_reply([5, 6], replies[0])], cpu), replies[0].versions
        assert len(versions) == 1500
        assert gaps[versions == version].mean() > FAR
        assert gaps[versions == version + 1].mean() < CLOSE

    def test_a_sleeping_server_wakes_with_the_weights_that_came_meanwhile(self, pair, cpu):
        sampler, model = pair
        with sampler.asleep():
            assert httpx.get(f"{sampler._replicas[0].url}/is_sleeping").json()["is_sleeping"]
            disturb(model)
            sampler.load(Weights(model, cpu.ranks), sampler.version + 1)
        assert gap(sampler, model, cpu) < CLOSE

    def test_a_dead_server_is_restarted_with_the_present_weights_and_then_named(self, pair, cpu):
        sampler, model = pair
        disturb(model)
        sampler.load(Weights(model, cpu.ranks), sampler.version + 1)
        replica = sampler._replicas[1]
        processes = processes_of(replica.server)
        next(process for process in processes if "--model" in process.cmdline()).kill()
        assert gap(sampler, model, cpu) < CLOSE
        assert all_end(processes)
        next(process for process in processes_of(replica.server) if "--model" in process.cmdline()).kill()
        with pytest.raises(MachineError, match=rf"{replica.url} died and cannot be restarted.*vllm-0-1\.log"):
            gap(sampler, model, cpu)


class TestAServerThatTheUserRuns:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, base, tmp_path_factory):
        port, log = free_port(), tmp_path_factory.mktemp("server") / "log"
        command = f"""-m vllm.entrypoints.openai.api_server --model {base} --host 127.0.0.1 --port {port}
            --enforce-eager --dtype bfloat16 --max-model-len 2048 --enable-lora --logprobs-mode processed_logprobs
            --generation-config vllm --api-key secret --served-model-name mine"""
        env = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_NO_USAGE_STATS": "1"}
        env |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        env |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        with closing(log.open("w")) as output, pytest.MonkeyPatch.context() as patch:
            server = subprocess.Popen(
                [VLLM_PYTHON, *command.split()], env=os.environ | env, stdout=output, stderr=output
            )
            patch.setenv("VLLM_API_KEY", "secret")
            while "Application startup complete" not in log.read_text():
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
            server.terminate()
            server.wait()

    @pytest.mark.parametrize(
        ("lora", "sync"),
        [(None, "auto"), *(pytest.param(LORA, how, marks=pytest.mark.slow) for how in ("adapter", "checkpoint"))],
    )
    def test_logprobs_follow_whatever_the_last_run_left(self, url, base, cpu, tmp_path, lora, sync):
        with vllm(base, cpu, tmp_path, urls=url, lora=lora, sync=sync) as sampler:
            assert follows(sampler, actor_from(base, cpu, lora=lora), cpu, close=0.05)

    @pytest.mark.parametrize("lora", [None, LORA])
    @pytest.mark.slow
    def test_a_resumed_run_starts_from_its_actor(self, url, base, cpu, tokenizer, tmp_path, lora):
        model = actor_from(base, cpu, lora=lora)
        disturb(model)
        write_actor(Weights(model, cpu.ranks), tokenizer, tmp_path / "actor", {})
        with vllm(base, cpu, tmp_path, str(tmp_path / "actor"), lora, urls=url) as sampler:
            assert gap(sampler, model, cpu) < 0.05

    @pytest.mark.slow
    def test_an_adapted_model_is_evaluated_as_it_was_saved(self, url, base, cpu, tokenizer, tmp_path):
        model, saved = actor_from(base, cpu, lora=LORA), actor_from(base, cpu)
        disturb(model)
        disturb(saved)  # another model, so that the replies show whose they are
        write_actor(Weights(saved, cpu.ranks), tokenizer, tmp_path / "actor", {})
        with vllm(base, replace(cpu, dtype=torch.bfloat16), tmp_path, lora=LORA, urls=url) as sampler:
            sampler.load(Weights(model, cpu.ranks), 1)
            with sampler.as_saved(str(tmp_path / "actor")):
                assert gap(sampler, saved, cpu) < 0.05 < gap(sampler, model, cpu)
            assert follows(sampler, model, cpu, close=0.05)

    @pytest.mark.slow
    def test_a_server_that_comes_back_without_the_runs_weights_is_named(self, url, base, cpu, tmp_path):
        root = url.removesuffix("/v1")
        with vllm(base, cpu, tmp_path, urls=url) as sampler:
            sampler._replicas[0]._config = sampler._config.model_copy(update={"request_timeout_s": 2})
            httpx.post(f"{root}/update_weight_version", json={"new_version": "default"}).raise_for_status()
            httpx.post(f"{root}/pause").raise_for_status()
            with pytest.raises(MachineError, match="was restarted and lost the run's weights"):
                sampled_episodes(sampler, PROMPTS[:1])

    @pytest.mark.slow
    def test_another_model_tokenizer_context_or_key_is_refused(self, url, base, cpu, tokenizer, tmp_path, monkeypatch):
        def refusal(model=base, **keys):
            with pytest.raises(UserError) as error, vllm(model, cpu, tmp_path, urls=url, **keys):
                pass
            return str(error.value)

        assert "another model; start it with" in refusal(save_tiny("qwen3", tmp_path / "other", tokenizer, seed=1))
        assert "--max-model-len 4096" in refusal(tokens=4096)
        assert "--weight-transfer-config" in refusal(sync="nccl")
        kept = shutil.copy(f"{base}/tokenizer.json", tmp_path)
        with open(kept) as original, open(f"{base}/tokenizer.json", "w") as changed:
            settings = json.load(original)
            settings["model"]["merges"] = []
            json.dump(settings, changed)
        try:
            assert "another tokenizer" in refusal()
        finally:
            shutil.copy(kept, base)
        monkeypatch.setenv("VLLM_API_KEY", "wrong")
        assert "vllm.api_key_env" in refusal()


def test_a_server_that_is_not_there_is_named(base, cpu, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(MachineError, match=f"{url} does not answer"), vllm(base, cpu, tmp_path, urls=url, retries=1):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "key"), [("llama", "model.freeze_embeddings"), ("qwen3_moe", "rollout.sampler")])
def test_weights_that_a_cpu_server_would_not_reload_are_refused(kind, key, train, easy_recipe, tokenizer, tmp_path):
    with pytest.raises(UserError, match=f"{key}: on a CPU"):
        train(easy_recipe, "rollout.sampler=vllm", f"model.name={save_tiny(kind, tmp_path / kind, tokenizer)}")


@pytest.mark.slow
def test_a_server_that_cannot_start_says_why(base, cpu, tmp_path):
    with (
        pytest.raises(MachineError, match=r"did not start: .*--no-such"),
        vllm(base, cpu, tmp_path, arguments="--no-such"),
    ):
        pass


@pytest.mark.slow
def test_a_killed_trainer_leaves_no_server(base, tmp_path):
    recipe = tmp_path / "recipe.json"
    keys = {"model": {"name": base}, "rollout": {"sampler": "vllm"}, "vllm": {"python": VLLM_PYTHON}}
    recipe.write_text(json.dumps({"extends": "smoke", **keys}))
    trainer = subprocess.Popen([sys.executable, "-m", "termrise.launch", "train", recipe], cwd=tmp_path)
    while len(processes := psutil.Process(trainer.pid).children(recursive=True)) < 4 or not list(
        tmp_path.rglob("*.log")
    ):
        assert trainer.poll() is None
        time.sleep(0.5)
    trainer.kill()
    trainer.wait()
    assert all_end(processes)


@pytest.mark.slow
def test_logprobs_follow_under_tensor_parallelism(base, cpu, tmp_path):
    with vllm(base, cpu, tmp_path, tensor_parallel=2) as sampler:
        assert follows(sampler, actor_from(base, cpu), cpu)


@pytest.mark.slow
def test_vllm_reads_a_mixture_of_experts_as_the_trainer_saves_it(tokenizer, cpu, tmp_path):
    folder = save_tiny("qwen3_moe", tmp_path / "model", tokenizer)
    model = actor_from(folder, cpu)
    disturb(model)
    Weights(model, cpu.ranks).save(tmp_path / "trained")
    with vllm(folder, cpu, tmp_path, str(tmp_path / "trained")) as sampler:
        assert gap(sampler, model, cpu) < CLOSE
