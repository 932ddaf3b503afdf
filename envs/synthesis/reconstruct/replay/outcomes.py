"""Of the pipelines in one command: which failed, and which part of the output is whose."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....trajectory import Call
from .commands import Command, Pipeline
from .diffs import Locate
from .effects import printed
from .events import ANY
from .output import ExpectedOutput
from .programs import SILENT
from .sed import in_place

_MAX_ERRORS = 30
_SHELL_ERROR = r"(?:\S*/)?(?:ba|z|da)?sh(?:: |:\d+: )"


@dataclass(frozen=True)
class Run:
    pipeline: Pipeline
    locate: Locate
    failed: bool
    sure: bool


def absent(command: Command, errors: Sequence[str]) -> set[str]:
    """Its operands that are said not to exist."""
    lines = [line for line in errors if line.endswith("No such file or directory")]
    if not lines or command.program in ("mv", "cp", "ln"):
        return set()
    words = filter(None, (*command.words[1:], command.source))
    return {word for word in words if re.search(rf"[ '\u2018]{re.escape(word)}['\u2019]?(?::| for)", "\n".join(lines))}


def no_effect(run: Run, command: Command) -> bool:
    """A plain command on one file does all or nothing."""
    one_file = len(command.options()[1]) <= (2 if command.program in ("mv", "cp") else 1)
    return run.failed and command.program in SILENT and one_file


def muted(command: Command) -> bool:
    return any(operator.startswith(("2", "&")) for operator, _ in command.writes)


def without_errors(call: Call, found: Sequence[Pipeline]) -> tuple[str, list[str]]:
    text = call.output or ""
    commands = [command for pipeline in found for command in pipeline.commands]
    if ": " not in text or (call.exit_code == 0 and len(commands) == 1):
        return text, []
    names = {re.escape(command.program) for command in commands if command.program}
    names |= {"fatal", "error"} if "git" in names else set()
    error = re.compile(rf"^(?:{_SHELL_ERROR}|(?:{'|'.join(names) or 'sh'}): ).*\n?", re.MULTILINE)
    kept = error.sub("", text)
    errors = [line.rstrip() for line in error.findall(text)[:_MAX_ERRORS]]
    return kept.strip("\n") if call.ends == "trimmed" else kept, errors


def blames(line: str, pipeline: Pipeline, found: Sequence[Pipeline]) -> bool:
    for command in pipeline.commands:
        program = command.program
        own = line.startswith(f"{program}: ") or (program == "git" and line.startswith(("fatal: ", "error: ")))
        if own or (re.match(_SHELL_ERROR, line) and f" {command.words[0] if command.words else ANY}: " in line):
            alike = [other for each in found for other in each.commands if other.program == program]
            words = set(re.split(r"[ :'\u2018\u2019]", line))
            named = [other for other in alike if words.intersection(other.words[1:])]
            if command in (named or alike):
                return True
        paths = (command.source, *(target for _, target in command.writes))
        if re.match(_SHELL_ERROR, line) and any(f" {path}: " in line for path in paths if path):
            return True
    return False


def shares_of(runs: Sequence[Run], output: ExpectedOutput) -> dict[int, ExpectedOutput]:
    """Each pipeline's own output, where it can be told: it spoke alone, or between texts that `echo` printed."""
    shares: dict[int, ExpectedOutput] = {}
    speakers: list[int] = []
    rest = output.text

    def settle(text: str, last: bool) -> None:
        while len(speakers) > 1 and _one_line(runs[speakers[0]].pipeline):
            line, _, text = text.partition("\n")
            shares[speakers.pop(0)] = ExpectedOutput(line)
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
    talks = command.options()[0].keys() & {"v", "c", "l", "verbose", "help", "version"} or command.words == ("cd", "-")
    quiet = command.program in SILENT and not talks
    return quiet or in_place(command) or command.redirected or command.words[:2] == ("git", "add")


def _one_line(pipeline: Pipeline) -> bool:
    last = pipeline.commands[-1]
    if last.program == "wc":
        return len(files := last.options()[1]) < 2 and ANY not in "".join(files)
    return last.program in ("pwd", "cd")
