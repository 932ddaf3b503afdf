"""Follows a log's shell commands: where each ran, whether it worked, and which part of the output is its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ....paths import absolute
from ....trajectory import Call
from .commands import Command, Pipeline, pipelines
from .diffs import Locate, read_diff
from .effects import effects, git_words, printed, redirections
from .events import ANY, Diffed, Event, Missing, Named, Seen
from .listings import read_listing
from .outcomes import Run, absent, blames, muted, no_effect, shares_of, without_errors
from .output import ExpectedOutput
from .programs import SILENT
from .views import files_read, read_views

HOME = "/root"
PATCHERS = ("apply_patch", "applypatch")
_TRACEBACK = re.compile(r'^ *File "(/[^"<>\n]+)", line \d+', re.MULTILINE)


def resolved(folder: str, path: str) -> str:
    if re.match(r"[A-Za-z]:[\\/]", path):
        path = path[2:].replace("\\", "/")
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    # What starts with a value that only the shell knew may be anywhere.
    return absolute("/" if path[:1] == ANY else folder, path)


class ShellReplay:
    def __init__(self, root: str) -> None:
        self.root = self.folder = self._previous = root
        self.programs: list[Command] = []
        self.patches: list[str] = []
        """What the last call gave to `apply_patch`."""
        self.reported = ""
        """What `pwd` printed, before any `cd`."""
        self._variables = {"HOME": HOME}
        self._stack: list[str] = []

    def follow(self, call: Call) -> list[Event]:
        start, self.patches = self.folder, []
        self._variables["PWD"] = start
        found = pipelines(call.arguments["command"], self._variables)
        text, errors = without_errors(call, found)
        unparsed = any("syntax error" in line or "unexpected EOF" in line for line in errors)
        if unparsed and "\n" not in call.arguments["command"]:
            return []
        runs = list(self._runs(found, call, errors))
        shares = shares_of(runs, ExpectedOutput(text, call.ends, call.unfinished)) if call.output is not None else {}
        events: list[Event] = []
        for index, run in enumerate(runs):
            commands = run.pipeline.commands
            exited = bool(call.exit_code) and len(runs) == 1
            own = [*self._look(run, shares.get(index), errors, exited), *self._write(run, errors)]
            # A redirection makes its file before the command can miss it.
            written = {run.locate(target) for command in commands for _, target in command.writes}
            events += [event for event in own if not (isinstance(event, Named) and event.path in written)]
            self.programs += commands
        events += [Named(resolved("/", path), "file") for path in _TRACEBACK.findall(text)]
        self.folder = self.folder if call.lasting else start
        return events

    def _runs(self, found: Sequence[Pipeline], call: Call, errors: Sequence[str]) -> Iterator[Run]:
        blamed = [any(blames(line, pipeline, found) for line in errors) for pipeline in found]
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
            sure = pipeline.sure and not (unexplained and chained) and not muted(first)
            if unknown and pipeline.joined != ";":
                sure &= pipeline.joined != "||" and call.exit_code == 0 and chained
            yield Run(pipeline, partial(resolved, self.folder), failed, sure)
            # A test or a search can fail without a word.
            silent = pipeline.commands[-1].program not in {*SILENT, "cat", "echo", "ls"} - {"test", "[", "false"}
            unknown = not failed and (silent or muted(first) or (unknown and pipeline.joined != ";"))
            if first.program in ("cd", "pushd", "popd") and not failed:
                self._change_folder(first)
        self.folder = outside.get((), self.folder) if subshells else self.folder

    def _change_folder(self, command: Command) -> None:
        target = "".join(command.options()[1][:1]) or HOME
        if command.program == "popd":
            target = self._stack.pop() if self._stack else self.folder
        self._stack += [self.folder] if command.program == "pushd" else []
        self.folder, self._previous = resolved(self.folder, self._previous if target == "-" else target), self.folder

    def _look(self, run: Run, output: ExpectedOutput | None, errors: Sequence[str], exited: bool) -> Iterator[Event]:
        first, *filters = run.pipeline.commands
        if run.sure and not run.failed:
            yield from (Named(run.locate(file), "file") for file in files_read(first))
        if output and not run.failed and not exited:
            yield from self._read([first, *filters], output, run.locate)
        elif output and first.program == "cat" and len(errors) == len(missing := absent(first, errors)) > 0:
            words = tuple(word for word in first.words if word not in missing)
            yield from self._read([Command(words), *filters], output, run.locate) if len(words) == 2 else ()

    def _read(self, commands: Sequence[Command], output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
        first = commands[0]
        if not output.text and any(map(muted, commands)):
            return
        if first.program == "pwd" and self.folder == self._previous == self.root and output.text.startswith("/"):
            self.reported = self.reported or output.text.strip()
        elif first.program == "git":
            yield from self._git(commands, output, locate)
        else:
            yield from read_listing(commands, output, locate)
            yield from read_views(commands, output, locate)

    def _git(self, commands: Sequence[Command], output: ExpectedOutput, locate: Locate) -> Iterator[Event]:
        action, *rest = git_words(commands[0]) or ("",)
        options, operands = Command((action, *rest)).options()
        at_root = partial(resolved, self.root)
        if action == "diff" and all(command.program in ("cat", "head") for command in commands[1:]):
            others = any((word != "HEAD" and not re.search(r"[./]", word)) or ".." in word for word in operands)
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

    def _write(self, run: Run, errors: Sequence[str]) -> Iterator[Event]:
        text = None
        for command in run.pipeline.commands:
            own = [line for line in errors if line.startswith(f"{command.program}: ") or "sh: " in line]
            yield from (Missing(run.locate(word)) for word in absent(command, own))
            no_program = any(line.endswith(f"{command.words[0]}: command not found") for line in own if command.words)
            if command.program in PATCHERS and not no_program:
                command = replace(command, given=command.given or "".join(command.words[1:2]) or text or "")
                self.patches.append(command.given or "")
            if not no_program and not no_effect(run, command):
                yield from effects(command, run.locate, run.sure and not run.failed)
            text = text if command.program == "tee" and command.given is None else printed(command)
            yield from redirections(command, text if run.sure and not run.failed else None, run.locate)
