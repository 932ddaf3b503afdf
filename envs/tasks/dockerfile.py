"""Splits a Dockerfile into instructions as BuildKit does, and finds the images and the command that they name."""

import functools
import json
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from .expansion import NeedsBuilder, Variables, expand_word, split_words
from .task import Dockerfile

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PLATFORM_ARGUMENTS = {
    side + name: value
    for side in ("BUILD", "TARGET")
    for name, value in {"PLATFORM": f"linux/{ARCHITECTURE}", "OS": "linux", "ARCH": ARCHITECTURE}.items()
}
_OWN = (ARCHITECTURE, platform.machine())
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*", re.IGNORECASE)
_HEREDOC = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)\d*<<(-?)\s*((?:'[^']*'|"[^"]*"|[^\s<])+)(?!\S)""")


@dataclass(frozen=True)
class Instruction:
    first: int
    last: int
    """The numbers of its first and last lines."""
    word: str
    flags: tuple[str, ...]
    rest: str
    heredocs: tuple[str, ...] = ()
    """The lines of its here-documents, with those that end them."""

    def __str__(self) -> str:
        return "\n".join([" ".join([self.word, *self.flags, self.rest]), *self.heredocs])

    @property
    def as_list(self) -> list[str] | None:
        """Its words, if they are written as a JSON list."""
        with suppress(ValueError, RecursionError):
            if isinstance(words := json.loads(self.rest), list) and all(isinstance(word, str) for word in words):
                return words
        return None


@dataclass(frozen=True)
class BuildStage:
    start: Instruction
    base: str
    """The image or stage that it starts from, or nothing if only a builder can tell."""
    name: str
    platform: str
    body: list[Instruction]


def directives(text: str) -> dict[str, str]:
    """The parser directives, such as `# escape=`, which count only at the very top."""
    found = takewhile(bool, map(_DIRECTIVE.fullmatch, text.split("\n")))
    return {match[1].lower(): match[2] for match in found if match}


@functools.lru_cache(maxsize=16)
def parse(text: str) -> tuple[Instruction, ...]:
    continued = re.compile(re.escape(directives(text).get("escape", "\\")) + r"[ \t]*$")
    lines = enumerate(text.split("\n"), 1)
    code = ((number, line) for number, line in lines if line.strip() and not line.lstrip().startswith("#"))
    found = []
    for first, line in code:
        last, joined = first, ""
        while mark := continued.search(line):
            joined += line[: mark.start()]
            last, line = next(code, (last, ""))
        if match := re.fullmatch(r"\s*(\S+)\s*((?:--\S+\s+)*)(.*)", (joined + line).rstrip()):
            word, flags, rest = match[1].upper(), tuple(match[2].split()), match[3]
            takes_heredocs = "<<" in rest and re.match(r"(?i)(ONBUILD\s+)?(RUN|COPY|ADD)\s", f"{word} {rest}")
            body = list(_heredocs(rest, lines)) if takes_heredocs else []
            found.append(Instruction(first, last + len(body), word, flags, rest, tuple(body)))
    return tuple(found)


def assignments(instruction: Instruction, variables: Variables) -> dict[str, str | None]:
    """What an ENV or ARG sets. Its values see the variables as they were before the line."""
    words = split_words(instruction.rest)
    if instruction.word == "ENV" and len(words) > 1 and "=" not in words[0]:
        words = [f"{words[0]}={instruction.rest[len(words[0]) :].strip()}"]
    found: dict[str, str | None] = {}
    for word in words or [""]:
        name, equals, value = word.partition("=")
        if not name or (not equals and instruction.word == "ENV"):
            raise ValueError(f'expected NAME=value, got "{word}"')
        if instruction.word == "ARG" and any(re.search(rf"\$\{{?{re.escape(other)}\b", value) for other in found):
            raise NeedsBuilder  # builders differ on whether it sees the line's earlier names
        found[expand_word(name, variables)] = expand_word(value, variables) if equals else None
    return found


def global_arguments(instructions: Iterable[Instruction], given: Mapping[str, str]) -> Variables:
    """The values of the ARGs before the first FROM."""
    values: dict[str, str] = dict(PLATFORM_ARGUMENTS)
    unknown: set[str] = set()

    def value(name: str) -> str | None:
        if name in unknown:
            raise NeedsBuilder
        return values.get(name)

    for instruction in takewhile(lambda instruction: instruction.word == "ARG", instructions):
        try:
            for name, default in assignments(instruction, value).items():
                if (chosen := given.get(name, default)) is not None:
                    values[name] = chosen
        except (NeedsBuilder, ValueError):
            unknown |= {word.partition("=")[0] for word in split_words(instruction.rest)}
    return value


def stages(instructions: Sequence[Instruction], given: Mapping[str, str]) -> list[BuildStage]:
    variables = global_arguments(instructions, given)
    found: list[BuildStage] = []
    for instruction in instructions:
        if instruction.word == "FROM":
            match = re.fullmatch(r"(?i)(\S+)(?:\s+as\s+(\S+))?", instruction.rest)
            base, name = (_known(match[1], variables), (match[2] or "").lower()) if match else ("", "")
            wanted = "".join(flag.removeprefix("--platform=") for flag in instruction.flags)
            found.append(BuildStage(instruction, base, name, _known(wanted, variables), []))
        elif found:
            found[-1].body.append(instruction)
    return found


def with_bases(dockerfile: Dockerfile, replace: Callable[[str], str]) -> str:
    """The file's text, with each base image's name replaced."""
    return replace_bases(dockerfile.text, dockerfile.arguments, replace, workdirs=True)


def replace_bases(
    text: str, arguments: Mapping[str, str], replace: Callable[[str], str], workdirs: bool = False
) -> str:
    """With `workdirs`, a replacement also gets the original's usual workdir."""
    instructions = parse(text)
    variables, found = global_arguments(instructions, arguments), stages(instructions, arguments)
    changed: dict[Instruction, str] = {}

    def other(match: re.Match[str]) -> str:
        name = _known(match[0], variables)
        is_stage = name.isdecimal() or name.lower() in ("", "scratch", *(stage.name for stage in found))
        return match[0] if is_stage else replace(name)

    for index, stage in enumerate(found):
        if stage.base.lower() not in ("", "scratch", *(earlier.name for earlier in found[:index])):
            words = ["FROM", *([f"--platform={stage.platform}"] if is_foreign(stage.platform) else [])]
            words += [local := replace(stage.base), *stage.start.rest.split()[1:]]
            workdir = usual_workdir(stage.base) if workdirs and local != stage.base else None
            changed[stage.start] = " ".join(words) + (f"\nWORKDIR {workdir}" if workdir else "")
        for item in stage.body:
            flags = [re.sub(r"(?<=[-=,]from=)[^,]+", other, flag) for flag in item.flags]
            if flags != list(item.flags):
                changed[item] = "\n".join([" ".join([item.word, *flags, item.rest]), *item.heredocs])
    return _rewrite(text, changed)


def without_heredocs(text: str) -> str:
    """Puts each RUN with here-documents on one line that hands the shell the same script, for older builders."""
    changed = {}
    for item in parse(text):
        if item.word == "RUN" and item.heredocs:
            lines = [item.rest, *item.heredocs]
            if (alone := _HEREDOC.fullmatch(item.rest)) and alone[2]:
                lines = [line.lstrip("\t") if alone[1] else line for line in item.heredocs[:-1]]
            if not lines or not lines[0].startswith("#!"):  # that one is a program, and left to BuildKit
                script = "\\n".join(line.replace("\\", "\\\\").replace("'", "\\0047") for line in lines)
                changed[item] = " ".join(["RUN", *item.flags, f"""eval "$(printf %b '{script}')\""""])
    return _rewrite(text, changed)


def usual_workdir(image: str) -> str | None:
    """Terminal-Bench's own bases start in /app, and its tests refuse to run at the root. So must their replacements."""
    return "/app" if "/t-bench/" in image else None


def is_foreign(name: str) -> bool:
    """Whether it names a platform that this machine is not."""
    return name.startswith("linux/") and name.split("/")[1] not in _OWN


def last_command(dockerfile: Dockerfile) -> tuple[str, ...]:
    """The words of the CMD that holds in the stage that is built, if the file has one."""
    commands: dict[str, tuple[str, ...]] = {}
    command: tuple[str, ...] = ()
    for stage in stages(parse(dockerfile.text), dockerfile.arguments):
        inherited = not any(item.word == "ENTRYPOINT" for item in stage.body)
        command, shell = commands.get(stage.base.lower(), ()) if inherited else (), ["sh", "-c"]
        for item in stage.body:
            if item.word == "SHELL":
                shell = item.as_list or shell
            elif item.word == "CMD":
                command = (*shell, item.rest) if item.as_list is None else tuple(item.as_list)
        commands[stage.name or str(len(commands))] = command
    return commands.get((dockerfile.target or "").lower(), command)


def _heredocs(rest: str, lines: Iterator[tuple[int, str]]) -> Iterator[str]:
    for match in _HEREDOC.finditer(rest):
        if match[2] and rest.count("((", 0, match.start()) <= rest.count("))", 0, match.start()):  # not a shift
            end = re.sub(r"""['"\\]""", "", match[2])
            for _, line in lines:
                yield line
                if (line.lstrip("\t") if match[1] else line) == end:
                    break


def _known(word: str, variables: Variables) -> str:
    try:
        return expand_word(word, variables)
    except NeedsBuilder:
        return ""


def _rewrite(text: str, changed: Mapping[Instruction, str]) -> str:
    """Blank lines fill up, so that a builder's messages mostly have the file's own line numbers."""
    lines = text.split("\n")
    for item in sorted(changed, key=lambda item: -item.first):
        new = changed[item].split("\n")
        lines[item.first - 1 : item.last] = new + [""] * (item.last - item.first + 1 - len(new))
    return "\n".join(lines)
