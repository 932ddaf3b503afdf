"""Describes a task's environment to Harbor."""

import logging
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import yaml

from ...configs.sandbox import SandboxConfig
from ..runtime.images.source import ImageError, Source, agent_source, is_archive, local_name
from ..runtime.variables import expand
from ..tasks.compose import read_compose, substitute
from ..tasks.dockerfile import with_bases
from ..tasks.task import Dockerfile, Environment, Phase, Task
from .setting import network_of


def create_environment(task: Task, config: SandboxConfig, folder: Path) -> Any:
    from harbor.environments.factory import EnvironmentFactory
    from harbor.models.task.config import EnvironmentConfig as Described
    from harbor.models.trial.config import EnvironmentConfig as Provider
    from harbor.models.trial.paths import TrialPaths

    environment, name = task.environment, config.harbor.environment
    image = _source(environment).name
    _write_definition(task, config, folder / "environment")
    (paths := TrialPaths(folder / "trial")).mkdir()
    described = Described(
        docker_image=image and _local(image, config),
        build_timeout_sec=environment.build_timeout_s,
        cpus=environment.cpus,
        memory_mb=environment.memory_mb or config.memory_mb,
        storage_mb=environment.storage_mb,
        gpus=environment.gpus,
        gpu_types=list(environment.gpu_types) or None,
    )
    policies = [network_policy(task.steps[0].agent, config.network.agent)]
    policies += [network_policy(step.verifier, config.network.verifier) for step in task.steps if not step.separate]
    network = {"network_policy": policies[0], "phase_network_policies": policies}
    provider = {"import_path" if ":" in name else "type": name, "kwargs": config.harbor.options}
    return EnvironmentFactory.create_environment_from_config(
        config=Provider(**provider),
        environment_dir=folder / "environment",
        environment_name=f"termrise-{_source(environment).key[:16]}",
        session_id=f"termrise-{uuid.uuid4().hex[:12]}",
        trial_paths=paths,
        task_env_config=described,
        logger=logging.getLogger("harbor"),
        enable_environment_dir_upload=False,
        **({} if network_by_compose(task, config) else network),
    )


def network_policy(phase: Phase, allowed: str) -> Any:
    from harbor.models.task.config import NetworkPolicy

    if network_of(phase, allowed) == "none":
        return NetworkPolicy(network_mode="no-network")
    hosts = list(phase.allowed_hosts) if phase.network == "allowlist" else []
    return NetworkPolicy(network_mode=phase.network, allowed_hosts=hosts)


def network_by_compose(task: Task, config: SandboxConfig) -> str:
    """On Docker, a network that never changes needs no side container of Harbor's, whose image must be pulled."""
    phases = [(task.steps[0].agent, config.network.agent), *((s.verifier, config.network.verifier) for s in task.steps)]
    networks = {network_of(*pair) for pair in phases}
    listed = any(phase.network == "allowlist" and allowed != "none" for phase, allowed in phases)
    return networks.pop() if config.harbor.environment == "docker" and len(networks) == 1 and not listed else ""


def _source(environment: Environment) -> Source:
    """Harbor starts a task's own command before any file can be laid on a base image, so such a task is built."""
    starts = environment.command or environment.entrypoint
    return Source(environment.image, environment.dockerfile) if starts else agent_source(environment)


def _write_definition(task: Task, config: SandboxConfig, folder: Path) -> None:
    """A copy of the task's, with local base images, and with no host variable but those that the recipe lists."""
    environment = task.environment
    dockerfile = _source(environment).dockerfile
    if context := environment.compose.parent if environment.compose else dockerfile and dockerfile.context:
        shutil.copytree(context, folder, symlinks=True)
        (folder / "docker-compose.yaml").unlink(missing_ok=True)
    folder.mkdir(exist_ok=True)
    compose = read_compose(environment.compose) if environment.compose else {"services": {"main": {}}}
    services = compose["services"]
    # Any other Dockerfile or compose file may be the task's data.
    builds = [{"context": build} if isinstance(build := s.get("build", "."), str) else build for s in services.values()]
    files = {(folder / build.get("context", ".") / build.get("dockerfile", "Dockerfile")).resolve() for build in builds}
    for path in [path for path in files if path.is_file() and path.is_relative_to(folder.resolve())]:
        text = with_bases(Dockerfile(path, folder), lambda name: _local(name, config))
        path.unlink()
        path.write_text(text, encoding="utf-8")
    if not dockerfile:
        services["main"].pop("build", None)
    for service in services.values():
        service |= {"image": _local(service["image"], config)} if "image" in service and "build" not in service else {}
        if isinstance(given := service.get("environment"), list):
            service["environment"] = [item if "=" in item else f"{item}=${{{item}:-}}" for item in given]
        elif given:
            service["environment"] = {key: f"${{{key}:-}}" if value is None else value for key, value in given.items()}
    network = network_by_compose(task, config)
    if network == "none" and len(services) > 1:
        networks = compose.get("networks") or {}
        compose["networks"] = {name: (networks.get(name) or {}) | {"internal": True} for name in {"default", *networks}}
    elif network in ("none", "host"):
        services["main"] = {k: v for k, v in services["main"].items() if k != "ports"} | {"network_mode": network}
    if environment.compose or services["main"]:
        (folder / "docker-compose.yaml").write_text(yaml.safe_dump(_interpolated(compose, config)))


def _interpolated(compose: dict[str, Any], config: SandboxConfig) -> Any:
    def fill(match: re.Match[str]) -> str:
        name = match["plain"] or match["braced"]
        if name in (None, "CONTEXT_DIR"):
            return match[0]
        return expand({name: f"${{{name}:-{match['fallback'] or ''}}}"}, config.pass_env)[name].replace("$", "$$")

    return substitute(r"\$\$|\$(?P<plain>\w+)|\$\{(?P<braced>\w+)(?::?-(?P<fallback>[^}]*)|[^}]*)\}", fill, compose)


def _local(name: str, config: SandboxConfig) -> str:
    if is_archive(local := local_name(name, config.images)):
        raise ImageError(f"sandbox.images: Harbor cannot use the archive {local}; give an image's name")
    return local
