"""Checks of this machine: its sandboxes, GPUs, DeepSpeed and disks."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ...configs.errors import UserError
from ...configs.sandbox import SandboxConfig
from ...configs.schema import Recipe
from ...envs.attempts.attempt import check_kind
from ...envs.runtime.engines import docker_problem
from ...envs.sandbox.choice import bubblewrap_problem
from ...envs.sandbox.probe import require_sandbox
from ...training.samplers.requirements import check_installed, ranks_per_node
from ..sizing.disk import estimate_sizes, nearest_existing, room_for, weight_bytes
from ..sizing.fit import check_fit, this_machine
from ..sizing.memory import GIB
from ..sizing.shape import Shape
from .findings import BAD_INPUT, Finding

_IMPORT_TIMEOUT_S = 120
_CPU_PARAMETERS = 1e9


def sandbox(config: SandboxConfig) -> Finding:
    check_kind(config)
    require_sandbox(config)
    if config.kind not in ("auto", "bubblewrap", "docker"):
        return Finding("ok", f"{config.kind} is installed; the gate shows whether it starts")
    if config.kind == "docker":
        return Finding("ok", "sandbox.kind is docker, and it answers")
    if problem := bubblewrap_problem():
        fix = "`termrise doctor sandbox.kind=bubblewrap` says how to mend it"
        return Finding("warning", f"tasks run in Docker, which is slower, since bubblewrap fails: {problem}", fix)
    if problem := bubblewrap_problem(overlay=True):
        fix = "for prepared images, install bubblewrap 0.11 or later, and set TMPDIR to a local disk"
        return Finding("warning", f"bubblewrap starts, but not on an image: {problem}", fix)
    return Finding("ok", "bubblewrap starts, also on a prepared image")


def docker(config: SandboxConfig, tasks_in_docker: int, tasks_waiting: int) -> Finding:
    """An engine that nothing names or needs is left alone. `tasks_waiting` would run if there were one."""
    needed = config.kind == "docker" or (config.kind == "harbor" and config.harbor.environment == "docker")
    needed |= config.kind == "auto" and bool(bubblewrap_problem())
    if not (needed or tasks_in_docker or tasks_waiting or config.docker.hosts or os.environ.get("DOCKER_HOST")):
        return Finding("not needed", "no task needs it; add sandbox.kind=docker to check it")
    if not (problem := docker_problem(config)):
        return Finding("ok", f"{', '.join(config.docker.hosts) or 'the engine'} answers")
    fix = "start Docker, or name its address in DOCKER_HOST or sandbox.docker.hosts"
    if needed:
        return Finding("failed", problem, fix)
    if tasks_waiting:
        return Finding("warning", f"{problem}, so {tasks_waiting} tasks would be skipped", fix)
    return Finding("not needed", f"{problem}, and no task needs one")


def gpus(recipe: Recipe, shape: Shape | None) -> Finding:
    if recipe.model.device == "cpu":
        return Finding("not needed", "model.device is cpu")
    import torch

    from ...training.models.hardware import count_gpus

    if not (count := count_gpus(recipe.model)):
        detail = f"torch {torch.__version__} finds none, so a run takes the CPU"
        if recipe.cluster.gpus_per_node:
            fix = "run it where there are GPUs, or set model.device to cpu"
            return Finding("failed", f"the recipe is for GPUs, and torch {torch.__version__} finds none", fix)
        if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
            return Finding("warning", detail, "check `nvidia-smi`, and install a build of torch for its CUDA version")
        if shape and shape.parameters > _CPU_PARAMETERS:
            size = f"{shape.parameters / 1e9:.1f}B parameters"
            return Finding("warning", f"{detail}, which is too slow for {size}", "use a GPU, or a smaller model")
        return Finding("not needed", detail)
    ranks = ranks_per_node(recipe, count)
    detail = f"{count} ({', '.join(dict.fromkeys(map(torch.cuda.get_device_name, range(count))))}), {ranks} to train"
    if not shape:
        return Finding("ok", detail)
    if faults := check_fit(recipe, this_machine(recipe, recipe.cluster.nodes)).faults:
        detail += "; by estimate, the run does not fit"
        return Finding("failed" if recipe.cluster.check_fit else "warning", detail, "\n".join(faults))
    return Finding("ok", f"{detail}; by estimate, the run fits")


def deepspeed(recipe: Recipe) -> Finding:
    if recipe.parallel.strategy == "ddp":
        installed = f"{version('deepspeed')} is installed" if find_spec("deepspeed") else "it is not installed"
        return Finding("not needed", f"parallel.strategy is ddp; {installed}")
    check_installed(recipe.model_copy(update={"rollout": recipe.rollout.model_copy(update={"sampler": "in-process"})}))
    imported = imports(Path(sys.executable), "deepspeed", "run `pip install -e '.[deepspeed]'`")
    if imported.status == "ok" and recipe.parallel.offload != "none" and not shutil.which(os.environ.get("CXX", "c++")):
        return Finding("warning", f"{imported.detail}, but it has no compiler for its CPU kernels", "install g++")
    return imported


def imports(python: Path, module: str, fix: str) -> Finding:
    """In a process of its own, since a broken extension can crash the one that loads it."""
    command = [str(python), "-c", f"import {module}; print({module}.__version__)"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_IMPORT_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return Finding("failed", f"{python} did not import {module} in {_IMPORT_TIMEOUT_S} s", fix)
    said = ((result.stderr if result.returncode else result.stdout).strip().splitlines() or ["nothing"])[-1]
    if result.returncode:
        return Finding("failed", f"{python} cannot import {module}: {said}", fix)
    return Finding("ok", f"{module} {said} imports")


def disk(recipe: Recipe, shape: Shape | None, has_run: bool) -> Finding:
    run = Path(recipe.run.dir).expanduser().resolve()
    place = nearest_existing(run)
    if has_run:
        if not place.is_dir() or not os.access(place, os.W_OK | os.X_OK):
            return Finding("failed", f"run.dir: cannot write to {place}", "choose another folder", BAD_INPUT)
        if place == run and not (run / "run.json").exists() and any(run.glob("[!.]*")):
            raise UserError(f"run.dir: {run} holds files and is not a termrise run; choose a new or empty folder")
    room, scratch = room_for(run), shutil.disk_usage(tempfile.gettempdir()).free
    detail = f"{amount(room)} for the run at {place}, {amount(scratch)} for sandboxes at {tempfile.gettempdir()}"
    if shape and recipe.stages:
        kept, peak = weight_bytes(recipe, estimate_sizes(recipe, shape))
        detail += f"; models take about {amount(kept)}, and with checkpoints up to {amount(peak)}"
        fix = "set run.dir to a larger disk, or lower checkpoints.keep; model.lora makes checkpoints small"
        if peak > room:  # a short stage writes no checkpoint, so only the models are certain
            return Finding("failed" if kept > room else "warning", detail, fix)
    if scratch < recipe.sandbox.storage_mb * 2**20:
        return Finding("warning", detail, "one sandbox may take sandbox.storage_mb; set TMPDIR to a larger local disk")
    return Finding("ok", detail)


def amount(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / 2**20:.1f} MiB"
