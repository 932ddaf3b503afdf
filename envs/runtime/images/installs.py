"""Reads from a verifier's scripts what they install, so that it can be fetched once. No script is run for this."""

import functools
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...digests import digest, digest_tree
from ...tasks.task import Script

CACHE = "/opt/termrise"
CACHE_FILES = Path(__file__).parent / "verifier_cache"
MAY_INSTALL = re.compile(r"\b(?:apt|pip|uv)")
_FOR_PYTHON = re.compile(r"\b(?:pip3? install|uv add|PIP_|UV_)")
_UV_INSTALLER = re.compile(r"astral\.sh/uv/(?:([\d.]+)/)?install\.sh")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_PREFIX = re.compile(r"sudo|if|then|else|do|time|!|\{|\w+=.*")
_TAKES_VALUE = re.compile(
    r"-[piwfctorCe]|--(?:python|with|from|index|(?:extra-)?index-url|default-index|find-links|index-strategy|prerelease"
    r"|target|prefix|root|src|cache-dir|log|report|constraint|requirement|editable|upgrade-strategy|root-user-action"
    r"|(?:only|no)-binary|trusted-host|(?:default-)?timeout|retries|progress-bar|proxy|cert|group|config-settings)"
)
_ONLY_FOR_INSTALLING = re.compile(
    r"-q*[UI]q*|--(?:upgrade.*|user|break-system-packages|force-reinstall|ignore-inst.*|root-u.*|no-warn.*|(?:no-)?compile"
    r"|dry-run)"
)
_ELSEWHERE = re.compile(r"-t|--(?:target|prefix|root)(?:=.*)?")
_LOCAL = r"(?:file:|https?://(?:localhost|127\.|0\.0\.0\.0))"
_LOCAL_INDEX = re.compile(rf"--no-index|(?:-i|--index-url|--default-index)[ =](?:{_LOCAL}|[./])")
_ALSO_LOCAL = re.compile(
    rf"(?:\s-f|--find-links|--extra-index-url|--index|_FIND_LINKS|_INDEX_URL)[ =][\"']?+(?:{_LOCAL}|(?!\w+://))|_NO_INDEX="
)
_REQUIREMENT = re.compile(
    r"[A-Za-z0-9][\w.-]*(?<!\.txt)(?<!\.whl)(?<!\.gz)(?:\[[\w,.-]+\])?(?:[<>=!~][\w.*+,<>=!~-]+)?"
)


@dataclass(frozen=True)
class Installs:
    debian: tuple[str, ...]
    uv: str | None
    """The version of uv that the scripts download, or "" for the newest."""
    commands: tuple[str, ...]
    """Shell that fetches their Python packages."""
    singly: tuple[str, ...] = ()
    """Where some packages may be the agent's work, shell that fetches them one by one. Then any command may fail."""

    @property
    def key(self) -> str:
        return digest(self.debian, self.uv, self.commands, _files_key())

    def write(self, folder: Path) -> None:
        """Makes the folder, with the script that fetches them and its lists."""
        shutil.copytree(CACHE_FILES, folder)
        (folder / "debian.txt").write_text("".join(f"{name}\n" for name in self.debian))
        commands = [command.removesuffix(" || exit") if self.singly else command for command in self.commands]
        (folder / "commands.sh").write_text("\n".join(map(_with_working_pip, [*commands, *self.singly])) + "\n")


def _with_working_pip(command: str) -> str:
    """The task may be to install or mend pip. A spare one then fetches the wheels, and the image's stays as it is."""
    pip, found, _ = command.partition(f" wheel -w {CACHE}/wheels")
    return f"{pip} --version >/dev/null 2>&1 || new_venv python3 -m venv\n{command}" if found else command


def cache_variables(env: Mapping[str, str], offline: bool) -> dict[str, str]:
    """What makes a verifier's installers use the cache."""
    variables = {"PATH": f"{CACHE}/bin:{env['PATH']}", "PIP_FIND_LINKS": f"{CACHE}/wheels", "UV_LINK_MODE": "copy"}
    variables |= {"UV_CACHE_DIR": f"{CACHE}/uv", "UV_PYTHON_INSTALL_DIR": f"{CACHE}/python"}
    return variables | ({"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"} if offline else {})


def find_installs(tests: Script) -> Installs | None:
    return _read(with_requirements(text, tests.files)) if MAY_INSTALL.search(text := tests.shell_text) else None


def with_requirements(text: str, files: Iterable[Path]) -> str:
    """The script, with each `-r FILE` that names one of the files replaced by what that lists."""
    for file in files:
        if file.suffix == ".txt" and re.search(
            option := rf"(?:-r|--requirement)[ =]\S*{re.escape(file.name)}[\"']?", text
        ):
            lines = (line.split("#")[0].strip() for line in file.read_text("utf-8-sig", "replace").splitlines())
            text = shlex.join(line for line in lines if line[:1].isalnum()).join(re.split(option, text))
    return text


def debian_names(words: list[str]) -> list[str]:
    """The packages among the arguments of an `apt-get install`."""
    return [word for word in words[words.index("install") + 1 :] if re.fullmatch(r"\w[\w.+~:=-]*", word)]


def requirements_of(words: list[str]) -> list[str]:
    """The packages that pip's or uv's arguments name, without options, files and addresses."""
    named = (word.split(";")[0].replace(" ", "") for word in _without(words, re.compile("-.*")))
    return [word for word in named if _REQUIREMENT.fullmatch(word)]


@functools.cache
def _files_key() -> str:
    return digest_tree(CACHE_FILES)


@functools.lru_cache(maxsize=4096)
def _read(text: str) -> Installs | None:
    debian: list[str] = []
    commands: list[str] = []
    singly: list[str] = []
    uv = None
    for words, optional in install_commands(text):
        found = None
        match words:
            case _ if words[0] not in ("curl", "wget", "uvx") and _LOCAL_INDEX.search(" ".join(words)):
                pass  # it installs only what the task or the agent provides
            case ["curl" | "wget", *rest] if match := _UV_INSTALLER.search(" ".join(rest)):
                uv = match[1] or ""
            case ["apt-get" | "apt", *rest] if "install" in rest:
                debian += debian_names(rest)
            case ["uv", "venv", *rest]:
                python = re.search(r"(?:-p|--python)[ =]([\w.@-]+)", " ".join(rest))
                found = f"new_venv uv venv {f'--python {python[1]}' if python else ''}"
            case [program, "-m", "venv", *_]:
                found = f"new_venv {shlex.quote(program)} -m venv"
            case ["uv", "pip", "install", *rest] if wanted := _portable(rest):
                found = f"{'' if '--system' in wanted else 'in_venv '}uv pip install {shlex.join(wanted)}"
                singly += [f"in_venv uv pip install {shlex.quote(name)}" for name in requirements_of(wanted)]
            case ["uv", "add", *rest] if wanted := _portable(rest):
                found = f"in_project uv add {shlex.join(wanted)}"
            case ["uv", "tool" | "python" as kind, "install", *rest]:
                found = shlex.join(["uv", kind, "install", *rest])
            case ["uvx", *rest] | ["uv", "tool", "run", *rest] if len(rest) > (count := count_options(rest)):
                found = f"uvx {shlex.join(rest[: count + 1])} --help >/dev/null"
            case ["uv", "run", *rest] if any(word.startswith("--with") for word in rest[: count_options(rest)]):
                found = f"uv run {shlex.join(rest[: count_options(rest)])} python -c ''"
            case ["pip" | "pip3", "install", *_] | [_, "-m", "pip", "install", *_]:
                at = words.index("install")
                if wanted := _portable(words[at + 1 :]):
                    pip = shlex.join(words[:at])
                    wheel = f"{pip} wheel -w {CACHE}/wheels"
                    found = f"{wheel} {shlex.join(_without(wanted, _ONLY_FOR_INSTALLING))}"
                    found += "" if any(map(_ELSEWHERE.fullmatch, words)) else f" && {pip} install {shlex.join(wanted)}"
                    singly += [f"{wheel} {shlex.quote(name)}" for name in requirements_of(wanted)]
        if found:
            commands.append(f"{found} || {'true' if optional else 'exit'}")
    fetches = debian or uv is not None or any(not command.startswith("new_venv") for command in commands)
    local = any(_ALSO_LOCAL.search(line) for line in text.replace("\\\n", " ").split("\n") if _FOR_PYTHON.search(line))
    return (
        Installs(tuple(dict.fromkeys(debian)), uv, tuple(commands), tuple(singly) if local else ()) if fetches else None
    )


def install_commands(text: str) -> Iterator[tuple[list[str], bool]]:
    """Each simple command that may install something, and whether its line allows for failure."""
    for line in text.replace("\\\n", " ").split("\n"):
        if not (MAY_INSTALL.search(line) or "venv" in line):
            continue
        lexer = shlex.shlex(re.sub(r"\s\d>", " >", _COMMENT.sub("", line)), posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""  # it would cut a word at a #
        try:
            tokens = [*lexer, ";"]
        except ValueError:
            continue
        words: list[str] = []
        for token in tokens:
            if not token.strip("();<>|&"):
                if words:
                    yield [Path(words[0]).name, *words[1:]], "||" in tokens
                words = []
            elif words or not _PREFIX.fullmatch(token):
                words.append(token)


def _portable(words: list[str]) -> list[str]:
    """An installer's arguments without local files and variables; none if no package is left."""
    kept: list[str] = []
    for word in _without(words, _ELSEWHERE):
        if "$" in word or (("/" in word or word.startswith(".") or word.endswith(".txt")) and "://" not in word):
            if kept and _TAKES_VALUE.fullmatch(kept[-1]):
                kept.pop()
        else:
            kept.append(word)
    return kept if len(kept) > count_options(kept) else []


def _without(words: list[str], options: re.Pattern[str]) -> list[str]:
    """Without those options and their values."""
    kept, given = [], iter(words)
    for word in given:
        if not options.fullmatch(word):
            kept.append(word)
        elif _TAKES_VALUE.fullmatch(word):
            next(given, None)
    return kept


def count_options(words: list[str]) -> int:
    count = 0
    while count < len(words) and words[count].startswith("-"):
        count += 2 if _TAKES_VALUE.fullmatch(words[count]) else 1
    return count
