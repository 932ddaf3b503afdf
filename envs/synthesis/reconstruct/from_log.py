"""A task with no author: the log's request, its commands as the reference, and checks of what the request decides."""

import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from shlex import quote

from ...paths import within
from ...tasks.write import Draft
from ..families.world import FileCheck
from .decided import Request
from .dropped import Dropped
from .environment import SandboxSession, WorkspaceEnvironment
from .fidelity import Fidelity, measure
from .replay.workspace import Workspace, relative
from .verifier import describe, graded, holds

MAX_PATHS = 200
UNDECIDED = "its request allows other right answers, so it needs an author"
_BY_PRODUCT = re.compile(r"/(?:\.git|__pycache__|node_modules|\.?venv|\.\w*_?cache|[^/]+\.egg-info)(?:/|$)")
_SCRATCH = (".py", ".sh", ".js", ".patch", ".diff", ".bak", ".orig")
State = tuple[str, str]
"""The content and the mode at a path."""
States = Mapping[str, State]


async def try_out(env: WorkspaceEnvironment) -> tuple[Fidelity, States]:
    """How faithfully the log replays, and how it leaves the paths that it changes."""
    async with env.open() as session:
        fidelity = await measure(env.workspace.steps, session)
        return fidelity, await _effect(session, env.workspace)


async def task_from_log(env: WorkspaceEnvironment, name: str, replayed: States) -> Draft:
    """The reference leaves out the commands that only look. What it does otherwise than the log is not compared."""
    workspace = env.workspace
    solution = "\n".join(step.command for step in workspace.steps if step.acts and step.exit_code != 127)
    if len(replayed) > MAX_PATHS:
        raise Dropped("its commands change too many files", f"the limit is {MAX_PATHS}")
    found = (workspace.absolute(file.path) for file in (*workspace.shown, *env.stand_ins))
    others = [path for path in found if path not in replayed][:MAX_PATHS]
    async with env.open() as session:
        before = await describe(session, [*replayed, *others])
        await session.play(solution)
        after, snapshot = await describe(session, list(replayed)), await session.snapshot()
        texts = {path: snapshot.read(path) for path in replayed}
    _refuse_guesses(before, after)
    changed = [path for path in replayed if before[path] != replayed[path] and before[path] != after[path]]
    wanted = [path for path in changed if not _is_scratch(path, before[path][0], workspace.request)] or changed
    if not any(after[path] == replayed[path] for path in wanted):
        raise Dropped("its commands leave nothing to check")
    request = Request(workspace, {path: content for path, (content, _) in before.items()}, changed)
    # Whether the original of a packed or unpacked file stays is the solver's choice.
    originals = {other for path in wanted if before[path][0] == "absent" for other in (f"{path}.gz", path[:-3])}
    originals = {path for path in originals if f"{path}.gz" in wanted or path.endswith(".gz")}
    checks: list[FileCheck] = []
    for path in (path for path in wanted if path not in originals):
        text = content.decode(errors="replace") if (content := texts[path]) is not None else None
        steady = "" if after[path] == replayed[path] else f"{path} comes out differently each time"
        if doubt := steady or request.doubt(path, after[path][0], text):
            raise Dropped(UNDECIDED, doubt)
        checks += _checks(path, request, before[path], after[path])
    unharmed = holds(("content", path, before[path][0]) for path in others if path not in originals)
    files = graded([*checks, FileCheck("nothing else is harmed", unharmed, secondary=True)], solution)
    return env.draft(name, workspace.request, files)


async def _effect(session: SandboxSession, workspace: Workspace) -> States:
    changes = (await session.snapshot()).changes
    outside = {file.path for file in workspace.files}
    paths = [
        path
        for change in changes
        if within(path := change.path, workspace.root)
        or path in outside
        or (path in workspace.request and not change.folder)
        if path != workspace.root and not _BY_PRODUCT.search(relative(path, workspace.root).join("//"))
    ]
    return await describe(session, sorted(paths)[: MAX_PATHS + 1])


def _is_scratch(path: str, before: str, request: str) -> bool:
    """A script or a patch that the agent made for itself."""
    return before == "absent" and path.endswith(_SCRATCH) and posixpath.basename(path) not in request


def _refuse_guesses(before: States, after: States) -> None:
    """`mv a.txt b` may have put the file in a folder that the log does not show."""
    suffixed = {content for path, (content, _) in before.items() if "." in posixpath.basename(path)}
    suffixed -= {"absent", "folder"}
    for path, (content, _) in after.items():
        if before[path][0] == "absent" and "." not in posixpath.basename(path) and content in suffixed:
            raise Dropped("it does not show whether a target was a folder", path)


def _checks(path: str, request: Request, before: State, after: State) -> Iterator[FileCheck]:
    name, (content, mode) = relative(path, request.workspace.root), after
    fate = "gone" if content == "absent" else "as asked"
    yield FileCheck(f"{name} is {fate}", holds([("content", path, content)]), secondary=content == before[0])
    if mode == before[1] or content == "absent" or content.startswith("link"):
        return
    if request.says(f"0?{mode}"):
        yield FileCheck(f"{name} has mode {mode}", holds([("mode", path, mode)]))
    elif int(mode, 8) & stat.S_IXUSR and content != "folder" and request.says("executable"):
        yield FileCheck(f"{name} is executable", f"[ -x {quote(path)} ]")
    elif content == before[0]:
        raise Dropped(UNDECIDED, f"it does not give the mode of {name}")
