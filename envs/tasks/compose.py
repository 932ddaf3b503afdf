"""Reads an environment's definition: a compose file, a Dockerfile, or an image's name."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...configs.errors import UserError
from ...configs.text import parse_yaml, read_text
from .dockerfile import is_foreign, parse, stages
from .layout import read_layout
from .manifest import megabytes
from .task import Copy, Dockerfile, Environment, Layout, Need

_NAME = "docker-compose.yaml"  # Harbor and Terminal-Bench take a file of any other name for data
_READ = {"build", "image", "command", "entrypoint", "environment", "working_dir", "user", "deploy", "mem_limit", "cpus"}
_READ.add("platform")
# They concern only the host's side of the container.
_WITHOUT_EFFECT = {"container_name", "tty", "stdin_open", "restart", "init", "ports", "expose", "labels"}
_TB1 = {"T_BENCH_TEST_DIR": "/tests", "T_BENCH_CONTAINER_LOGS_PATH": "/logs"}
_TB1["T_BENCH_CONTAINER_AGENT_LOGS_PATH"] = "/agent-logs"


def read_environment(folder: Path, image: str | None, task: Path) -> Environment | None:
    """None if there is neither an image nor a build file."""
    compose = folder / _NAME if (folder / _NAME).is_file() else None
    environment = Environment(image, Dockerfile(folder / "Dockerfile", folder))
    if compose:
        try:
            environment = _with_service(environment, compose, task)
        except (TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{compose}: the agent's service is not as the compose format has it: {error}") from error
    if (dockerfile := environment.dockerfile) and dockerfile.path.is_file():
        layout, why_built = read_layout(dockerfile)
        platforms = [stage.platform for stage in stages(parse(dockerfile.text), dockerfile.arguments)]
        needs = (*environment.needs, *_platforms(platforms))
        return replace(environment, layout=layout, why_built=why_built, needs=needs)
    if not environment.image:
        return None
    copies = (Copy(folder, "."),) if folder.is_dir() and not compose else ()
    return replace(environment, dockerfile=None, layout=Layout(environment.image, copies=copies))


def read_compose(path: Path) -> dict[str, Any]:
    """The file's content, with the agent's service named `main` and without Terminal-Bench 1's own settings."""
    content = parse_yaml(read_text(path), str(path), repeats=True) or {}
    services = content.setdefault("services", {}) if isinstance(content, dict) else None
    if not isinstance(services, dict) or not all(isinstance(service, dict) for service in services.values()):
        raise UserError(f"{path}: services: expected each service's name with its keys")
    if "client" in services and "main" not in services:
        services["main"] = services.pop("client")
    for service in services.values():
        service.pop("container_name", None)
        if "T_BENCH_" in str(service.get("image")):
            del service["image"]
        if isinstance(volumes := service.pop("volumes", None), list):
            service |= {"volumes": kept} if (kept := [v for v in volumes if "T_BENCH_TASK_" not in str(v)]) else {}
    services.setdefault("main", {})
    return substitute(r"\$\{(T_BENCH_\w+)[^}]*\}", lambda match: _TB1.get(match[1], ""), content)


def substitute(pattern: str, fill: Callable[[re.Match[str]], str], value: Any) -> Any:
    """`re.sub` on each text among a compose file's values."""
    if isinstance(value, str):
        return re.sub(pattern, fill, value)
    if isinstance(value, dict):
        return {key: substitute(pattern, fill, item) for key, item in value.items()}
    return [substitute(pattern, fill, item) for item in value] if isinstance(value, list) else value


def _with_service(environment: Environment, path: Path, task: Path) -> Environment:
    services = read_compose(path)["services"]
    main = services.pop("main")
    needs = [Need(f"side services ({', '.join(services)})", ("harbor",))] if services else []
    needs += _platforms([str(main.get("platform"))])
    resources = main.get("deploy", {}).get("resources", {})
    unread = set(main) - _READ - _WITHOUT_EFFECT - ({"network_mode"} if main.get("network_mode") == "none" else set())
    unread |= {"devices"} & set(resources.get("reservations", {}))
    if unread and not services:
        needs.append(Need(f"compose's {', '.join(sorted(unread))}", ("harbor",)))
    build = main.get("build") or {}
    build = {"context": build} if isinstance(build, str) else build
    context = (path.parent / re.sub(r"^\$\{CONTEXT_DIR\}", ".", build.get("context", "."))).resolve()
    file = (context / build.get("dockerfile", "Dockerfile")).resolve()
    if not context.is_relative_to(task) or not file.is_relative_to(task):
        raise UserError(f"{path}: build: is outside the task; move it inside")
    limits = resources.get("limits", {})
    memory, cpus = limits.get("memory", main.get("mem_limit")), limits.get("cpus", main.get("cpus"))
    named = None if "build" in main or "$" in main.get("image", "") else main.get("image")
    return replace(
        environment,
        image=environment.image or named,
        dockerfile=Dockerfile(file, context, _variables(build.get("args")), build.get("target")),
        compose=path,
        workdir=main.get("working_dir"),
        env=_variables(main.get("environment")),
        user=str(main["user"]) if "user" in main else None,
        entrypoint=_words(main["entrypoint"]) if "entrypoint" in main else None,
        command=_words(main.get("command")),
        memory_mb=memory and (max(1, memory >> 20) if isinstance(memory, int) else megabytes(memory)),
        cpus=cpus and float(cpus),
        offline=main.get("network_mode") == "none",
        needs=tuple(needs),
    )


def _platforms(names: list[str]) -> list[Need]:
    return [Need(f"the platform {name}", ("harbor",)) for name in dict.fromkeys(names) if is_foreign(name)]


def _variables(given: Any) -> Mapping[str, str]:
    """A name without a value stands for the host's variable."""
    if isinstance(given, list):
        given = {item.partition("=")[0]: item.partition("=")[2] if "=" in item else None for item in given}
    return {name: f"${{{name}:-}}" if value is None else str(value) for name, value in (given or {}).items()}


def _words(command: Any) -> tuple[str, ...]:
    words = shlex.split(command) if isinstance(command, str) else map(str, command or ())
    return tuple(word.replace("$$", "$") for word in words)
