"""Divides a Dockerfile into the steps that many tasks can share, and the lines that are the task's own."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from ...configs.errors import UserError
from .dockerfile import Instruction, directives, is_foreign, parse, stages
from .expansion import split_words
from .task import Dockerfile

WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "CMD")  # Harbor replaces CMD with its own
_COPY_FLAG = re.compile(r"--link|--chmod=0?[0-7]{3}|--chown=(root|\d+)(:(root|\d+))?")
_PATHS = r"(?: +(?!-|\S*\.\.)[\w./@%+,:=-]+)+"
_FILE_COMMAND = re.compile(rf"(?:mkdir(?: +-p)?|chmod +(?:0?[0-7]{{3}}|[au]?\+x)){_PATHS}")


@dataclass(frozen=True)
class BuildPlan:
    context: Path
    obstacle: str = ""
    """Why the file can only be built whole. Nothing below holds then."""
    base: str = ""
    arguments: tuple[Instruction, ...] = ()
    """The ARGs before FROM."""
    body: tuple[Instruction, ...] = ()
    steps: tuple[str, ...] = ()
    """Dockerfiles that read none of the task's files. Each is built on the one before, which it calls `previous`."""
    own: tuple[Instruction, ...] = ()
    """What follows the steps."""
    own_text: str = ""
    """The same, as a Dockerfile on `previous`."""
    ignores: bool = False
    """Whether there is a .dockerignore."""


def ignore_file(dockerfile: Dockerfile) -> Path | None:
    files = Path(f"{dockerfile.path}.dockerignore"), dockerfile.context / ".dockerignore"
    return next((file for file in files if file.is_file()), None)


def is_simple(item: Instruction) -> bool:
    """Whether it only sets something, or places files, so that no program of the image has to run."""
    if item.word == "COPY":
        return not item.heredocs and all(map(_COPY_FLAG.fullmatch, item.flags))
    return not item.flags and (item.word in ("ARG", "ENV", "WORKDIR", *WITHOUT_EFFECT) or bool(file_commands(item)))


def file_commands(item: Instruction) -> list[list[str]] | None:
    """The words of each command, if it is a RUN of nothing but `mkdir` and `chmod` on plain paths."""
    commands = [command.strip(" \t") for command in item.rest.split("&&")]
    if item.word == "RUN" and all(map(_FILE_COMMAND.fullmatch, commands)):
        return [command.split() for command in commands]
    return None


@functools.lru_cache(maxsize=1024)
def read_plan(dockerfile: Dockerfile) -> BuildPlan:
    instructions, header = parse(dockerfile.text), directives(dockerfile.text)
    if not (found := stages(instructions, dockerfile.arguments)):
        raise UserError(f"{dockerfile.path}: has no FROM line; add one, such as `FROM debian:bookworm`")
    stage, body = found[0], found[0].body
    before = instructions[: instructions.index(stage.start)]
    usual_syntax = re.match(r"(docker\.io/)?docker/dockerfile\b", header.get("syntax", "docker/dockerfile"))
    if header.get("escape", "\\") != "\\" or not usual_syntax:
        return BuildPlan(dockerfile.context, "its parser directives")
    whole = [item for item in before if item.word != "ARG"] + [later.start for later in found[1:]]
    if stage.base in ("", "scratch") or is_foreign(stage.platform) or (dockerfile.target or stage.name) != stage.name:
        whole.append(stage.start)
    whole += [item for item in instructions if item.word == "ONBUILD" or (item.word == "ARG" and dockerfile.arguments)]
    if whole:
        return BuildPlan(dockerfile.context, f"Dockerfile line {whole[0].first}: {whole[0].word}")
    steps, start = [], 0

    def lines(end: int) -> list[Instruction]:
        """An ARG lasts only for one build, so it is said again."""
        return [*(item for item in body[:start] if item.word == "ARG"), *body[start:end]]

    def as_file(end: int) -> str:
        needed = before if any(item.word == "ARG" for item in lines(end)) else []
        syntax = [f"# syntax={header['syntax']}"] if "syntax" in header else []
        return "\n".join(map(str, [*syntax, *needed, "FROM previous", *lines(end), ""]))

    for end, item in enumerate(body, 1):
        if not _is_shareable(item, body):
            break
        if not is_simple(item):
            steps.append(as_file(end))
            start = end
    own, ignores = tuple(lines(len(body))), bool(ignore_file(dockerfile))
    return BuildPlan(
        dockerfile.context, "", stage.base, tuple(before), tuple(body), tuple(steps), own, as_file(len(body)), ignores
    )


def _is_shareable(item: Instruction, body: list[Instruction]) -> bool:
    if item.word == "ARG":  # it must mean the same when it is said again later
        names = [word.partition("=")[0] for word in split_words(item.rest)]
        settings = " ".join(other.rest for other in body if other.word == "ENV")
        return "$" not in item.rest and not any(re.search(rf"(^|\s){re.escape(name)}[=\s]", settings) for name in names)
    return item.word not in ("COPY", "ADD") and not any(flag.startswith("--mount") for flag in item.flags)
