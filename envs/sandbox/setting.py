"""What a sandbox starts with, once the task, its image and the recipe have each had their say."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...configs.sandbox import SandboxConfig
from ..paths import absolute
from ..runtime import variables
from ..runtime.images.installs import cache_variables, find_installs
from ..runtime.images.source import ImageSettings, Source, agent_source, packages_source
from ..runtime.images.store import Store
from ..tasks.dockerfile import DEFAULT_PATH
from ..tasks.task import Artifact, Copy, Phase, Step, Task
from .contract import View

_IDLE = ("sh", "-c", "sleep infinity")
# An entry point ends by running the idle command, so that is when its services are up.
_AWAIT_IDLE = "for _ in {1..100}; do grep -qsaxz 'infinit[y]' /proc/[0-9]*/cmdline && break; sleep 0.05; done"


@dataclass(frozen=True)
class Setting:
    workdir: str
    env: Mapping[str, str]
    copies: tuple[Copy, ...]
    user: str
    service: str
    """Shell that starts the image's entry point, if it has one."""
    network: str
    cpus: float | None
    memory_mb: int
    storage_mb: int


def starting_source(task: Task, config: SandboxConfig) -> Source:
    """The agent's image. Without a network, it is the one with the reference's packages, if that is prepared."""
    offline = network_of(task.steps[0].agent, config.network.agent) == "none"
    # Tests that have no image of their own run on this one, where no installer would use their network.
    online = (step for step in task.steps if network_of(step.verifier, config.network.verifier) != "none")
    usable = config.reference_packages and offline and all(s.separate or find_installs(s.tests) for s in online)
    source = packages_source(task) if usable else None
    return source if source and Store(config).find(source) else agent_source(task.environment)


def resolve_setting(task: Task, config: SandboxConfig, image: ImageSettings | None) -> Setting:
    """`image` is None on the host's programs."""
    environment = task.environment
    layout = environment.layout if image is None or not agent_source(environment).dockerfile else None
    env = {"PATH": DEFAULT_PATH, "TERM": "dumb"} | (dict(image.env) if image else variables.HOST_PROGRAMS)
    env |= {**(layout.env if layout else {}), **variables.expand(environment.env, config.pass_env)}
    image = image or ImageSettings()
    workdir = absolute("/", environment.workdir or (layout and layout.workdir) or image.workdir)
    entrypoint = image.entrypoint if environment.entrypoint is None else environment.entrypoint
    service = (*entrypoint, *(environment.command or _IDLE))
    return Setting(
        workdir=workdir,
        env=env | (variables.FIXED_DATES if config.fixed_dates else {}),
        copies=anchored(layout.copies if layout else image.copies, workdir),
        user=environment.user or image.user,
        service="" if service == _IDLE else f"( {shlex.join(service)} >/dev/null 2>&1 & ); {_AWAIT_IDLE}",
        network=network_of(task.steps[0].agent, config.network.agent),
        cpus=environment.cpus,
        memory_mb=environment.memory_mb or config.memory_mb,
        storage_mb=environment.storage_mb or config.storage_mb,
    )


def network_of(phase: Phase, allowed: str) -> str:
    """There is none unless the task asks and the recipe allows."""
    return "none" if phase.network == "no-network" else allowed


def verifier_variables(setting: Setting, step: Step, view: View, config: SandboxConfig, cached: bool) -> dict[str, str]:
    env = {**setting.env, **variables.expand(step.verifier.env, config.pass_env), **view.env}
    network = setting.network if view.exposure else network_of(step.verifier, config.network.verifier)
    return env | cache_variables(env, network == "none") if cached else env


def anchored(copies: Sequence[Copy], workdir: str) -> tuple[Copy, ...]:
    return tuple(replace(copy, destination=absolute(workdir, copy.destination)) for copy in copies)


def tar_command(artifacts: Sequence[Artifact], workdir: str, target: str) -> str:
    """Shell that archives those of the artifacts that exist."""
    lines = [f"cd / && tar -cf {target} -T /dev/null || exit"]
    for artifact in artifacts:
        path = shlex.quote(f".{absolute(workdir, artifact.path)}")
        options = shlex.join(f"--exclude={pattern}" for pattern in artifact.exclude)
        lines.append(f"[ ! -e {path} ] || tar -rf {target} {options} {path} || [ $? = 1 ] || exit")
    return "(" + "\n".join(lines) + ")"
