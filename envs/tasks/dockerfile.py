"""Reads the Dockerfiles that need no image: only FROM, WORKDIR, COPY and ENV."""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from ...configs.errors import UserError
from .manifest import read_text
from .task import Copy

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_WITHOUT_EFFECT = {"LABEL", "MAINTAINER", "EXPOSE", "CMD"}  # Harbor replaces CMD with its own


@dataclass
class Build:
    workdir: str = "/"
    env: dict[str, str] = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)


def read_dockerfile(path: Path) -> Build:
    build = Build()
    stages = 0
    for number, word, rest in _instructions(read_text(path)):
        stages += word == "FROM"
        try:
            if word == "WORKDIR":
                build.workdir = _absolute(build, " ".join(_words(build, rest)))
            elif word == "ENV":
                _set_env(build, _words(build, rest))
            elif word == "COPY" and not re.search(r"--(?!chmod=|chown=|link\b)\w|<<", rest):
                _copy(build, rest, path.parent)
            elif word not in _WITHOUT_EFFECT and (word != "FROM" or stages > 1):
                build.needs.append(f"an image build (Dockerfile line {number}: {word})")
                break  # what follows may depend on it
        except ValueError as error:
            raise UserError(f"{path}: line {number}: {word}: {error}") from error
    if not stages and not build.needs:
        raise UserError(f"{path}: has no FROM line; add one, such as `FROM debian:bookworm`")
    if (path.parent / ".dockerignore").exists():
        build.needs.append("an image build (.dockerignore)")
    return build


def _instructions(text: str) -> list[tuple[int, str, str]]:
    found = []
    pending, first = "", 0
    for number, line in enumerate([*text.split("\n"), None], 1):
        if line is not None:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            first = first if pending else number
            pending += line.rstrip().removesuffix("\\")
            if line.rstrip().endswith("\\"):
                continue
        if words := pending.split(None, 1):
            found.append((first, words[0].upper(), "".join(words[1:])))
        pending = ""
    return found


def _words(build: Build, text: str) -> list[str]:
    known = {"PATH": DEFAULT_PATH, **build.env}

    def value(match: re.Match[str]) -> str:
        if match["name"] is None and match["braced"] is None:
            return match[0]
        return known.get(match["name"] or match["braced"]) or match["fallback"] or ""

    pattern = r"""'[^'"]*'|\\.|\$(?P<name>\w+)|\$\{(?P<braced>\w+)(?::-(?P<fallback>[^}]*))?\}"""
    text = re.sub(pattern, value, text)
    words = [str(word) for word in json.loads(text)] if re.match(r'\[\s*"', text) else shlex.split(text)
    if not words:
        raise ValueError("needs an argument")
    return words


def _absolute(build: Build, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(build.workdir, path)).lstrip("/")


def _set_env(build: Build, words: list[str]) -> None:
    if "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    for word in words:
        name, equals, value = word.partition("=")
        if not name or not equals:
            raise ValueError(f'expected NAME=value, got "{word}"')
        build.env[name] = value


def _copy(build: Build, text: str, context: Path) -> None:
    chmod = re.search(r"--chmod=(\S+)", text)
    mode = int(chmod[1], 8) if chmod else None
    *patterns, target = _words(build, re.sub(r"^(--\S+\s+)+", "", text))
    if not patterns:
        raise ValueError("needs a source and a destination")
    destination = _absolute(build, target)
    folders = {build.workdir, "/tmp", "/root", *(copy.destination for copy in build.copies if copy.source.is_dir())}
    into_folder = target.endswith(("/", ".")) or destination in folders
    for pattern in patterns:
        relative = posixpath.normpath(pattern.lstrip("/") or ".")
        if relative.split("/")[0] == "..":
            raise ValueError(f'"{pattern}" is outside environment/; move it inside')
        sources = [context] if relative == "." else sorted(context.glob(relative))
        if not sources:
            raise ValueError(f'environment/ has no "{pattern}"')
        for source in sources:
            named = into_folder and not source.is_dir()
            build.copies.append(Copy(source, posixpath.join(destination, source.name) if named else destination, mode))
