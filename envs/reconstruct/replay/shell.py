"""Follows a log's shell commands: where each ran, whether it worked, and which part of the output is its own."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...trajectory import Call
from .commands import Command, Pipeline, pipelines
from .diffs import Locate, read_diff
from .effects import SILENT, effects, git_words, printed, redirections
from .events import ANY, Diffed, Event, Missing, Named, Seen
from .listings import read_listing
from .output import Output
from .views import read_views

HOME = "/root"
_SHELL_ERROR = r"(?:\S*/)?(?:ba|z|da)?sh(?:: |:\d+: )"
_TRACEBACK = re.compile(r'^ *File "(/[^"<>\n]+)", line \d+', re.MULTILINE)


def resolved(folder: str, path: str) -> str:
    if re.match(r"[A-Za-z]:[\\/]", path):
        path = path[2:].replace("\\", "/")
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    # What starts with a value that only the shell knew may be anywhere.
    return "/" + posixpath.normpath(posixpath.join("/" if path[:1] == ANY else folder, path)).lstrip("/")


@dataclass(frozen=True)
class _Run:
    pipeline: Pipeline
    locate: Locate
    failed: bool
    sure: bool


class Shell:
    def __init__(self, root: str) -> None:
        self.root = self.folder = self._previous = root
        self.programs: list[Command] = []
        self.reported = ""
        """What `pwd` printed, before any `cd`."""
        self._variables = {"HOME": HOME}
        self._stack: list[str] = []

    def follow(self, call: Call) -> list[Event]:
        start = self.folder
        self._variables["PWD"] = start
        found = pipelines(call.arguments["command"], self._variables)
        text, errors = _without_errors(call, found)
        if (
            any("syntax error" in line or "unexpected EOF" in line for line in errors)
            and "\n" not in call.arguments["command"]
        ):
            return []
        runs = list(self._runs(found, call, errors))
        shares = _share(runs, Output(text, call.ends, call.unfinished)) if call.output is not None else {}
        events: list[Event] = []
        for index, run in enumerate(runs):
            commands = run.pipeline.commands
            if index in shares and not run.failed:
                events += self._read(commands, shares[index], run.locate, call.exit_code and len(runs) == 1)
            events += self._write(run, errors)
            self.programs += commands
        events += [Named(resolved("/", path), "file") for path in _TRACEBACK.findall(text)]
        self.folder = self.folder if call.lasting else start
        return events

    def _runs(self, found: Sequence[Pipeline], call: Call, errors: Sequence[str]) -> Iterator[_Run]:
        blamed = [any(_blames(line, pipeline, found) for line in errors) for pipeline in found]
        unexplained = call.output is None or call.unfinished or (bool(call.exit_code) and not any(blamed))
        outside: dict[tuple[int, ...], str] = {}
        subshells, failed, unknown = tuple[int, ...](), False, False
        for index, (pipeline, blame) in enumerate(zip(found, blamed, strict=True)):
            if pipeline.subshells != subshells:
                outside[subshells] = self.folder
                self.folder, subshells = outside.get(pipeline.subshells, self.folder), pipeline.subshells
            if pipeline.joined in ("&&", "||") and not unknown and failed == (pipeline.joined == "&&"):
                continue
            first, failed = pipeline.commands[0], blame
            chained = all(later.joined == "&&" for later in found[index + 1 : index + 50])
            sure = pipeline.sure and not (unexplained and chained) and not _muted(first)
            sure &= not (
                unknown and pipeline.joined != ";" and (pipeline.joined == "||" or call.exit_code != 0 or not chained)
            )
            yield _Run(pipeline, partial(resolved, self.folder), failed, sure)
            # A test or a search can fail without a word.
            silent = pipeline.commands[-1].program not in {*SILENT, "cat", "echo", "ls"} - {"test", "[", "false"}
            unknown = not failed and (silent or _muted(first) or (unknown and pipeline.joined != ";"))
            if first.program in ("cd", "pushd", "popd") and not failed:
                self._change_folder(first)
        self.folder = outside.get((), self.folder) if subshells else self.folder

    def _change_folder(self, command: Command) -> None:
        target = "".join(command.options()[1][:1]) or HOME
        if command.program == "popd":
            target = self._stack.pop() if self._stack else self.folder
        self._stack += [self.folder] if command.program == "pushd" else []
        self.folder, self._previous = resolved(self.folder, self._previous if target == "-" else target), self.folder

    def _read(self, commands: Sequence[Command], output: Output, locate: Locate, status: object) -> Iterator[Event]:
        first = commands[0]
        if status and first.program != "git":
            return
        if not output.text and any(map(_muted, commands)):
            return
        if first.program == "pwd" and self.folder == self._previous == self.root and output.text.startswith("/"):
            self.reported = self.reported or output.text.strip()
        elif first.program == "git":
            yield from self._git(commands, output, locate)
        else:
            yield from read_listing(commands, output, locate)
            yield from read_views(commands, output, locate)

    def _git(self, commands: Sequence[Command], output: Output, locate: Locate) -> Iterator[Event]:
        action, *rest = git_words(commands[0]) or ("",)
        options, operands = Command((action, *rest)).options()
        at_root = partial(resolved, self.root)
        if action == "diff" and all(command.program in ("cat", "head") for command in commands[1:]):
            others = any(word != "HEAD" and not re.search(r"[./]", word) or ".." in word for word in operands)
            if not others and options.keys() <= {"cached", "staged", "no-color", "U", "unified", *"0123456789"}:
                index = not options.keys() & {"cached", "staged"} and "HEAD" not in operands
                usual = not options.keys() & {"U", "unified"}
                diffs = read_diff(output.text, at_root, index, output.ends == "exact", usual)
                yield from (replace(d, hunks=()) if len(commands) > 1 or output.cut else d for d in diffs)
        elif action == "show" and len(rest) == 1 and rest[0].startswith("HEAD:"):
            views = read_views([Command(("cat", rest[0][5:])), *commands[1:]], output, at_root)
            yield from (Diffed(view.path, view.text) for view in views if isinstance(view, Seen))
        else:
            yield from read_listing(commands, output, locate)

    def _write(self, run: _Run, errors: Sequence[str]) -> Iterator[Event]:
        text = None
        for command in run.pipeline.commands:
            own = [line for line in errors if line.startswith(f"{command.program}: ") or "sh: " in line]
            absent = [line for line in own if line.endswith("No such file or directory")]
            for word in (*command.words[1:], command.source) if command.program not in ("mv", "cp", "ln") else ():
                if word and any(re.search(rf"[ '‘]{re.escape(word)}['’]?(?::| for)", line) for line in absent):  # noqa: RUF001
                    yield Missing(run.locate(word))
            if not any(line.endswith(f"{command.words[0]}: command not found") for line in own if command.words):
                yield from (
                    effects(command, run.locate, run.sure and not run.failed) if not _no_effect(run, command) else ()
                )
            if command.redirected and run.sure and not run.failed and command.program in ("cat", "head", "tail", "nl"):
                yield from read_views([command], Output("\0"), run.locate)
            text = text if command.program == "tee" and command.given is None else printed(command)
            yield from redirections(command, text if run.sure and not run.failed else None, run.locate)


def _no_effect(run: _Run, command: Command) -> bool:
    """A plain command on one file does all or nothing."""
    return (
        run.failed
        and command.program in SILENT
        and len(command.options()[1]) <= (2 if command.program in ("mv", "cp") else 1)
    )


def _muted(command: Command) -> bool:
    return any(operator.startswith(("2", "&")) for operator, _ in command.writes)


def _without_errors(call: Call, found: Sequence[Pipeline]) -> tuple[str, list[str]]:
    text = call.output or ""
    commands = [command for pipeline in found for command in pipeline.commands]
    if ": " not in text or (call.exit_code == 0 and len(commands) == 1):
        return text, []
    names = {re.escape(command.program) for command in commands if command.program}
    names |= {"fatal", "error"} if "git" in names else set()
    error = re.compile(rf"^(?:{_SHELL_ERROR}|(?:{'|'.join(names) or 'sh'}): ).*\n?", re.MULTILINE)
    return error.sub("", text), [line.rstrip() for line in error.findall(text)]


def _blames(line: str, pipeline: Pipeline, found: Sequence[Pipeline]) -> bool:
    for command in pipeline.commands:
        program = command.program
        own = line.startswith(f"{program}: ") or (program == "git" and line.startswith(("fatal: ", "error: ")))
        if own or (re.match(_SHELL_ERROR, line) and f" {command.words[0] if command.words else ANY}: " in line):
            alike = [other for each in found for other in each.commands if other.program == program]
            named = [other for other in alike if any(word in line for word in other.words[1:] if len(word) > 1)]
            if command in (named or alike):
                return True
        if re.match(_SHELL_ERROR, line) and any(
            f" {path}: " in line for path in (command.source, *(t for _, t in command.writes)) if path
        ):
            return True
    return False


def _share(runs: Sequence[_Run], output: Output) -> dict[int, Output]:
    """Each pipeline's own output, where it can be told: it spoke alone, or between texts that `echo` printed."""
    shares: dict[int, Output] = {}
    speakers: list[int] = []
    rest = output.text

    def settle(text: str, last: bool) -> None:
        while len(speakers) > 1 and _one_line(runs[speakers[0]].pipeline):
            line, _, text = text.partition("\n")
            shares[speakers.pop(0)] = Output(line)
        if len(speakers) == 1 and runs[speakers[0]].pipeline.sure:
            shares[speakers[0]] = replace(output, text=text, unfinished=output.unfinished and last)
        speakers.clear()

    for index, run in enumerate(runs):
        commands = run.pipeline.commands
        constant = printed(commands[0]) if len(commands) == 1 and run.sure else None
        if _silent(commands[-1]) or (run.failed and len(commands) == 1 and len(commands[0].options()[1]) < 2):
            continue
        if constant is None or (not constant.strip() and speakers):
            speakers.append(index)
        elif constant.strip():
            marker = constant.strip() if output.ends == "trimmed" else constant
            at = rest.find(marker) if speakers else 0 if rest.lstrip().startswith(marker.lstrip()) else -1
            if at < 0 or (
                speakers and rest.count(marker) > sum(printed(r.pipeline.commands[0]) == constant for r in runs[index:])
            ):
                return shares
            at = at if speakers else rest.find(marker.lstrip())
            marker = marker if speakers else marker.lstrip()
            settle(rest[:at].strip("\n") if output.ends == "trimmed" else rest[:at], False)
            rest = rest[at + len(marker) :]
            rest = rest.lstrip("\n") if output.ends == "trimmed" else rest
        else:
            rest = rest.removeprefix(constant)
    settle(rest, True)
    # One that may have been skipped shows nothing by its silence.
    return {i: share for i, share in shares.items() if share.text or runs[i].sure}


def _silent(command: Command) -> bool:
    quiet = command.program in SILENT and not command.options()[0].keys() & {
        "v",
        "c",
        "l",
        "verbose",
        "help",
        "version",
    }
    in_place = command.program == "sed" and any(word.startswith("-i") for word in command.words)
    return quiet or in_place or command.redirected or command.words[:2] == ("git", "add")


def _one_line(pipeline: Pipeline) -> bool:
    last = pipeline.commands[-1]
    return last.program == "pwd" or (
        last.program == "wc" and len(files := last.options()[1]) < 2 and ANY not in "".join(files)
    )
