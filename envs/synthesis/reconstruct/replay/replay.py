"""A trajectory in, and the workspace that its agent found out."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from shlex import quote

from ....llm.edits import inside
from ....logs.content import Unusable
from ....paths import within
from ....sandbox.contract import FOREIGN_FOLDERS, PROGRAM_FOLDERS
from ....terminal.syntax import parse
from ....trajectory import Call, Trajectory
from .events import ANY, Diffed, Event, Listed, Missing, Named, Seen, SeenEnd
from .history import History
from .needs import find_needs
from .scripts import as_shell, patcher
from .scrub import scrub
from .shell import ShellReplay, resolved
from .text import Text
from .tools import failed, read_tool
from .tree import Tree
from .workspace import Found, LoggedCommand, Withheld, Workspace, relative

USUAL_ROOT = "/app"
MAX_CHARACTERS = 32 << 20
_USUAL_ROOTS = ("/app", "/testbed", "/workspace", "/repo")
_SYSTEM = (*PROGRAM_FOLDERS, *FOREIGN_FOLDERS, "etc", "sys", "run", "boot", "solution")
_NOISE = re.compile(r"(?:^|/)(?:\.git|__pycache__|\.tmux-sockets|\.pytest_cache)(?:/|$)")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages|dist-packages|\.?venv)/")
_SHELL_STATE = ("cd", "pushd", "popd", ":", "set", "shopt", "umask", "alias", "source", ".")
_LOOKS = (Seen, SeenEnd, Named, Listed, Missing, Diffed)
_PATCH_REFUSED = re.compile(
    r"\s*(?:apply_patch verification failed|patch rejected|Failed to |Invalid (?:patch|Context))"
)
_TELLING, _MAX_TELLING = 20, 500


def replay(trajectory: Trajectory) -> Workspace:
    """Raises Unusable."""
    told = resolved("/", trajectory.workdir) if trajectory.workdir else ""
    play = _Playback(trajectory, told or USUAL_ROOT)
    if (root := _root(play, told)) != play.shell.root and not told:
        play = _Playback(trajectory, root)
    clean, place = _cleaner(root)
    files = tuple(_files(play.tree, root, clean))
    there = {file.path[:at] for file in files for at, mark in enumerate(f"{file.path}/") if mark == "/"}
    made = [history.origin for history in play.tree.histories if history.origin and history.may_be_new]
    why = "the agent wrote it, and nothing shows that it was there before"
    withheld = ({path: Withheld(path, why, False) for path in made} | play.tree.withheld).values()
    gone = [replace(each, path=clean(relative(each.path, root))) for each in withheld if _belongs(each.path, root)]
    written = [history.written() for history in play.tree.histories]
    original = {line.strip() for file in files for line in file.text.split("\n")}
    lines = dict.fromkeys(line.strip() for line in clean("\n".join(written)).split("\n"))
    steps = [replace(s, command=clean(s.command), output=s.output and clean(s.output)) for s in play.steps]
    outputs = (step.output or "" for step in steps)
    return Workspace(
        trajectory.scaffold,
        clean("\n\n".join([trajectory.instruction, *(turn.follow_up for turn in trajectory.turns if turn.follow_up)])),
        place,
        replace(trajectory.verdict, reason=clean(trajectory.verdict.reason)),
        files,
        tuple(each for each in gone if each.path not in there),
        find_needs(play.shell.programs, {file.path: file.text for file in files}, written, outputs),
        tuple(steps),
        tuple([line for line in lines if len(line) >= _TELLING and line not in original][:_MAX_TELLING]),
        clean(trajectory.task),
        clean(trajectory.family),
    )


class _Playback:
    def __init__(self, trajectory: Trajectory, root: str) -> None:
        self.shell, self.tree, self.steps = ShellReplay(root), Tree(), list[LoggedCommand]()
        self._standing = root  # where a shell that ran the steps so far would be
        for number, call in enumerate((call for turn in trajectory.turns for call in turn.calls), 1):
            if call.folder_before:
                self.shell.folder = resolved(root, call.folder_before)
            for event in (self._command if call.tool == "bash" else self._tool)(call, number):
                self.tree.apply(event, number)
            if call.folder_after:
                self.shell.folder = resolved(root, call.folder_after)

    def _command(self, call: Call, number: int) -> list[Event]:
        if "*** Begin Patch" in call.arguments["command"] and _PATCH_REFUSED.match(call.output or ""):
            return []
        folder, known = self.shell.folder, len(self.shell.programs)
        events, command = self.shell.follow(call), call.arguments["command"].replace("\0", "")
        programs = {each.program for each in self.shell.programs[known:]}
        stateful = bool(programs.intersection(_SHELL_STATE))
        acts = stateful or not all(isinstance(event, _LOOKS) for event in events)
        if not _closed(command):
            command = f"eval {quote(command)}"
        if "exit" in programs or (stateful and not call.lasting):
            command = f"(\n{command}\n)"
        if self.shell.patches:  # a sandbox has no such program, and nothing prints its report
            command = f"{patcher(self.shell.patches)}\n{command}"
            call = replace(call, output=None, exit_code=call.exit_code or 0)
        if folder != self._standing:
            self.steps.append(LoggedCommand(number, f"cd {quote(folder)}", None, None, True))
        self._standing = self.shell.folder
        self.steps.append(LoggedCommand(number, command, call.output, call.exit_code, acts, call.unfinished))
        return events

    def _tool(self, call: Call, number: int) -> list[Event]:
        events = list(read_tool(call, partial(resolved, self.shell.folder)))
        if not failed(call) and (command := as_shell(events)):
            self.steps.append(LoggedCommand(number, command.replace("\0", ""), None, 0, True))
        return events


def _closed(command: str) -> bool:
    """Whether a command on the next line would be one of its own."""
    root = parse(f"{command}\n:")
    return not root.has_error and root.named_children[-1].text == b":"


def _root(play: _Playback, told: str) -> str:
    """The folder that the agent started in, unless its work is all elsewhere. Failing both, where its paths point."""
    start = play.shell.root
    paths = [path for h in play.tree.histories if (path := h.origin) and (h.named_at or h.changed)]
    paths = [path for path in (*paths, *play.tree.withheld) if path != "/" and not _INSTALLED.search(path)]
    under = [path for path in paths if within(path, start) and start != "/"]
    others = [path for path in paths if not within(path, start) or start == "/"]
    if play.shell.reported and not told:
        return resolved("/", play.shell.reported)
    endings = {path[len(start) :] for path in under if path != start}
    for path in others if not told else ():
        at = next((at for at, mark in enumerate(path) if at and mark == "/" and path[at:] in endings), 0)
        if at and (path.count("/", at) > 1 or path[:at] in _USUAL_ROOTS):
            return path[:at]
    usual = Counter(root for path in others for root in _USUAL_ROOTS if within(path, root))
    if under:
        spelled = any(start in step.command for step in play.steps)
        return start if told or not usual or spelled else usual.most_common(1)[0][0]
    folders = {h.origin for h in play.tree.histories if h.kind == "folder"}
    own = [path if path in folders else posixpath.dirname(path) for path in others if path.split("/")[1] not in _SYSTEM]
    if usual:
        return usual.most_common(1)[0][0]
    own = [path for path in own if not within(path, "/tmp")] or own
    return common if own and (common := posixpath.commonpath(own)) != "/" else start


def _cleaner(root: str) -> tuple[Callable[[str], str], str]:
    """What scrubs a text, and the root after it. A root that a task cannot have, such as /usr/src/app, is moved."""
    place = scrub(root)
    if re.fullmatch(r"(?:/[\w.+@-]{1,100}){1,20}|/", place, re.ASCII) and place.split("/")[1] not in _SYSTEM:
        return scrub, place
    old = re.compile(rf"(?<![\w./-]){re.escape(root)}(?![\w.-])")
    return lambda text: scrub(old.sub(USUAL_ROOT, text)), USUAL_ROOT


def _files(tree: Tree, root: str, clean: Callable[[str], str]) -> Iterator[Found]:
    found: dict[str, Found] = {}
    size = 0
    for history in tree.histories:
        if not history.origin or not _belongs(history.origin, root):
            continue
        try:
            inside((path := clean(relative(history.origin, root))).lstrip("/"))
        except ValueError:
            continue
        if (file := _file(history, path, clean)) and not (file.state == "named" and _INSTALLED.search(path)):
            found.setdefault(path, file)
            size += len(file.text)
        if size > MAX_CHARACTERS:
            raise Unusable(f"its files come to over {MAX_CHARACTERS >> 20} MB, which is the limit")
    parents = {path[:at] for path in found for at, mark in enumerate(path) if mark == "/"}
    for path in sorted(found):
        yield Found(path, "named", found[path].steps, "folder") if path in parents else found[path]


def _belongs(path: str, root: str) -> bool:
    if ANY in path or _NOISE.search(path) or within(root, path):
        return False
    if within(path, root) and root != "/":
        return True
    personal = path.startswith(("/home/", "/Users/", "/root/")) and "/." in path
    if personal or path.split("/")[1] in _SYSTEM or _INSTALLED.search(path):
        return False
    return path.count("/") > (root != "/")


def _file(history: History, path: str, clean: Callable[[str], str]) -> Found | None:
    text = history.original()
    content = text.content()
    if not history.named_at and not content.strip():
        return None
    if not text.complete and not content.strip():
        steps = (history.named_at or 0,)
        return Found(path, "named", steps, history.kind, executable=bool(history.executable), size=history.size)
    whole, safe = text.complete and not text.guessed, clean(content)
    return Found(
        path,
        "whole" if whole else "partial",
        tuple(sorted(text.steps)),
        lines=_ranges(text),
        exact=whole and text.exact and text.newline is not None and safe == content,
        scrubbed=safe != content,
        executable=bool(history.executable),
        size=history.size,
        text=safe,
    )


def _ranges(text: Text) -> str:
    runs = ", ".join(f"{first}-{first + len(run) - 1}" if len(run) > 1 else str(first) for first, run in text.runs())
    return runs + (f" of {text.total}" if text.total else "")
