"""Which sandbox a task runs in, and why. What a sandbox cannot honour is refused by name."""

import functools
import subprocess
import sys
from dataclasses import dataclass

from ...configs.errors import SandboxError, UserError
from ...configs.sandbox import SandboxConfig
from ..runtime import scratch
from ..runtime.engines import docker_problem
from ..runtime.images.failures import RETRY
from ..runtime.images.prepare import claim_of, last_failure, needed_sources
from ..runtime.images.source import agent_source, is_root, local_name, packages_source
from ..runtime.images.store import Store
from ..tasks.dockerfile import ARCHITECTURE
from ..tasks.layout import PLAIN_IMAGE
from ..tasks.task import Need, Task
from . import mounts
from .contract import VERIFIER_FOLDERS
from .setting import network_of

_CONTAINERS = ("docker", "harbor")
_PREPARE = "run `termrise tasks prepare` on it"


@dataclass(frozen=True)
class Choice:
    kind: str
    why: str


def choose(task: Task, config: SandboxConfig) -> Choice:
    """Raises UserError if the recipe's sandbox, or under `auto` each local one, lacks something."""
    if config.kind not in ("auto", "bubblewrap", *_CONTAINERS):
        return Choice(config.kind, "sandbox.kind names it")
    needs = _needs(task, config)
    if config.kind != "auto":
        _refuse(task, config.kind, needs)
        return Choice(config.kind, _root(task, config) if config.kind == "bubblewrap" else "sandbox.kind names it")
    lacking = [need for need in needs if "bubblewrap" not in need.sandboxes]
    obstacle = f"it needs {lacking[0].what}" if lacking else bubblewrap_problem()
    if not obstacle:
        obstacle = "" if prepared(task, config) else _doubt_of_host_programs(task)
        if not obstacle or docker_problem(config):
            return Choice("bubblewrap", _root(task, config))
    _refuse(task, "docker", needs)
    if problem := docker_problem(config):
        raise UserError(f"{task.path}: bubblewrap cannot run it, since {obstacle}; and there is {problem}")
    return Choice("docker", obstacle)


def prepared(task: Task, config: SandboxConfig) -> bool:
    """A task that the host's programs can run stays on them, even if other tasks bring its image into the store."""
    store = Store(config)
    if not (store.folder / "images").is_dir() or not all(store.find(source) for source in needed_sources(task)):
        return False
    if not (claim := claim_of(task)) or store.is_claimed(agent_source(task.environment), claim):
        return True
    return bool(_beyond_host_programs(task, config) or _doubt_of_host_programs(task))


def needs_preparing(task: Task, config: SandboxConfig) -> bool:
    """Whether it would run under bubblewrap, and lacks an image or packages that the host's programs cannot replace."""
    if config.kind not in ("auto", "bubblewrap") or bubblewrap_problem():
        return False
    for part in task.parts:
        if all("bubblewrap" in need.sandboxes for need in _own_needs(part, config)):
            if config.reference_packages and (packages := packages_source(part)) and not Store(config).find(packages):
                return True
            if not prepared(part, config) and (_beyond_host_programs(part, config) or _doubt_of_host_programs(part)):
                return True
    return False


@functools.cache
def bubblewrap_problem(overlay: bool = False) -> str:
    """Why bubblewrap, or its overlay, cannot start on this machine, or nothing."""
    if sys.platform != "linux":
        return "bubblewrap needs Linux"
    folder = scratch.new_folder()
    try:
        for name in ("lower", "root", "work", "merged"):
            (folder / name).mkdir()
        scratch.chown_to_sandbox_user(folder)
        plain = [mounts.program("bwrap"), "--unshare-all", "--ro-bind", "/", "/"]
        command = [*(mounts.outer_bwrap(folder / "lower", folder) if overlay else []), *plain, "/bin/sh", "-c", ":"]
        result = subprocess.run([*mounts.as_sandbox_user(), *command], capture_output=True, text=True, cwd="/")
        return result.stderr.strip() or f"bwrap exits with {result.returncode}" if result.returncode else ""
    except SandboxError as error:
        return str(error)
    finally:
        scratch.remove(folder)


def _doubt_of_host_programs(task: Task) -> str:
    """Why they may not do in place of the task's image, so that Docker is better if it is there."""
    if len(needed_sources(task)) > 1:
        return "its verifier installs packages, and it is not prepared"
    assert task.environment.layout
    image = task.environment.image or task.environment.layout.image
    return "" if PLAIN_IMAGE.fullmatch(image) else f"it asks for the image {image}, and it is not prepared"


def _root(task: Task, config: SandboxConfig) -> str:
    return "its image is prepared" if prepared(task, config) else "on the host's programs, since it is not prepared"


def _refuse(task: Task, kind: str, needs: list[Need]) -> None:
    if lacking := [need for need in needs if kind not in need.sandboxes]:
        able = [name for name in _CONTAINERS if all(name in need.sandboxes for need in needs)]
        fix = f"set sandbox.kind to {' or '.join(able)}" if able else "no sandbox can"
        what = " and ".join(need.what for need in lacking)
        raise UserError(f"{task.path}: needs {what}, which the {kind} sandbox cannot give; {fix}")


def _own_needs(task: Task, config: SandboxConfig) -> list[Need]:
    """Those that do not depend on its image."""
    needs = list(task.environment.needs)
    allowed = config.network
    phases = [(step.agent, allowed.agent) for step in task.steps]
    if len({network_of(*pair) for pair in phases}) > 1:
        needs.append(Need("another network for the agent in each step"))
    phases += [(step.verifier, allowed.verifier) for step in task.steps if not step.separate]
    if any(phase.network == "allowlist" and network != "none" for phase, network in phases):
        needs.append(Need("a list of allowed hosts", ("harbor",)))
    for network in sorted({network_of(*pair) for pair in phases} - {"none", "host"}):
        needs.append(Need(f"the network {network}", _CONTAINERS))
    users = [task.environment.user, *(phase.user for phase, _ in phases)]
    users += [phase.user for step in task.steps for _, phase in step.collect]
    return needs + [Need(f"the user {user}", _CONTAINERS) for user in sorted({str(u) for u in users if not is_root(u)})]


def _needs(task: Task, config: SandboxConfig) -> list[Need]:
    needs = _own_needs(task, config)
    image = Store(config).find(agent_source(task.environment)) if prepared(task, config) else None
    if image is None:
        return needs + _beyond_host_programs(task, config)
    if not is_root(user := image.settings.user) and (need := Need(f"the user {user}", _CONTAINERS)) not in needs:
        needs.append(need)
    if (architecture := image.description.get("architecture", ARCHITECTURE)) != ARCHITECTURE:
        needs.append(Need(f"an {architecture} processor", _CONTAINERS))
    if config.kind not in _CONTAINERS and (problem := bubblewrap_problem(overlay=True)):
        fix = "install bubblewrap 0.11 or later, and set TMPDIR to a local disk"
        needs.append(Need(f"an overlay ({problem}; {fix})", _CONTAINERS))
    return needs


def _beyond_host_programs(task: Task, config: SandboxConfig) -> list[Need]:
    def image(why: str) -> list[Need]:
        fix = f"{failure}; {RETRY}" if (failure := last_failure(task, config)) else _PREPARE
        return [Need(f"an image ({why}; {fix})", _CONTAINERS)]

    layout = task.environment.layout
    if layout is None:
        return image(task.environment.why_built)
    if local_name(layout.image, config.images) != layout.image:
        return image(f"sandbox.images gives one for {layout.image}")
    paths = [task.environment.workdir or layout.workdir or "/", *(copy.destination for copy in layout.copies)]
    at_root = ("/", ".") if paths[0] == "/" else ("/",)
    paths += [
        f"/{found.name}" for copy in layout.copies if copy.destination in at_root for found in copy.source.glob("*")
    ]
    reserved = [path for path in paths if path.lstrip("/").split("/")[0] in (*mounts.SYSTEM_FOLDERS, *VERIFIER_FOLDERS)]
    return image(f"files at {reserved[0]}") if reserved else []
