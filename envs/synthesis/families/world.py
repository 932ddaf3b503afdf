"""The workspace that a task's steps fill, and what must be true of it at the end."""

import hashlib
import io
import json
import random
import shlex
import tarfile
import zlib
from dataclasses import dataclass
from typing import Literal

from ...tasks.write import File
from ...words import TEXT_ENDINGS, WORDS

Kind = Literal["new file", "new folder", "text", "script", "broken script", "csv", "json", "tar"]

_ENDINGS = {"script": ".sh", "broken script": ".sh", "csv": ".csv", "json": ".json", "tar": ".tar", "new folder": ""}


@dataclass(frozen=True)
class Subject:
    """The file that a step acts on. For an archive, `lines` are its one member's name and text."""

    path: str
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileCheck:
    name: str
    test: str
    """A shell condition, which may use the functions of verifier.sh.jinja."""
    secondary: bool = False
    """Counts only once another check has passed, so that it pays nothing for harm or for doing nothing."""


class World:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.files: dict[str, File] = {}
        self.repository: dict[str, File] = {}
        self.goals: dict[str, FileCheck] = {}
        self.intact: dict[str, str] = {}
        self.subjects: list[Subject] = []
        """What each step so far acted on."""
        self.result: Subject | None = None
        """The text file that the last step left."""
        self._unused = rng.sample(WORDS, len(WORDS))

    def word(self) -> str:
        """A word that nothing else in this task uses."""
        return self._unused.pop()

    def name(self) -> str:
        return self.word() + self.rng.choice(TEXT_ENDINGS)

    def put(self, path: str, lines: tuple[str, ...]) -> Subject:
        """Adds a text file, which must stay as it is unless a step says otherwise."""
        self.files[path] = File("".join(f"{line}\n" for line in lines).encode())
        self.intact[path] = f"{holds(path, lines)} && [ ! -x {path} ]"
        return Subject(path, lines)

    def expect(self, path: str, check: FileCheck) -> None:
        """Sets what must be true of `path` at the end, in place of whatever earlier steps left there."""
        self.intact.pop(path, None)
        self.goals[path] = check

    def make(self, kind: Kind, ending: str | None = None) -> Subject:
        path = self.word() + (ending or _ENDINGS.get(kind, self.rng.choice(TEXT_ENDINGS)))
        if kind in ("new file", "new folder"):
            return Subject(path)
        if kind == "tar":
            member, text = self.name(), self.word()
            self.files[path] = File(_tar(member, f"{text}\n".encode()))
            return Subject(path, (member, text))
        return self.put(path, self._lines(kind))

    def start_repository(self) -> None:
        """A git repository with one empty commit, written directly so that no program runs on the host."""
        person = "termrise <termrise@localhost> 0 +0000"
        commit = f"tree {self._git_object('tree', '')}\nauthor {person}\ncommitter {person}\n\nStart\n"
        self.repository["refs/heads/main"] = File(f"{self._git_object('commit', commit)}\n".encode())
        self.repository["HEAD"] = File(b"ref: refs/heads/main\n")

    def _git_object(self, kind: str, body: str) -> str:
        data = f"{kind} {len(body)}\0{body}".encode()
        digest = hashlib.sha1(data).hexdigest()
        self.repository[f"objects/{digest[:2]}/{digest[2:]}"] = File(zlib.compress(data))
        return digest

    def _lines(self, kind: Kind) -> tuple[str, ...]:
        rng = self.rng
        if kind == "script":
            return ("#!/bin/sh", f"echo {self.word()}")
        if kind == "broken script":
            return ("#!/bin/sh", f"{rng.choice(('ehco', 'ecoh', 'eccho', 'ecko', 'echoo'))} {self.word()}")
        if kind == "csv":
            return ("item,amount", *(f"{self.word()},{rng.randint(11, 99)}" for _ in range(rng.randint(3, 5))))
        if kind == "json":
            return tuple(json.dumps({self.word(): self.word() for _ in range(3)}, indent=1).split("\n"))
        lines = [self.word() for _ in range(rng.randint(4, 7))]
        return tuple(reversed(lines) if lines == sorted(lines) else lines)


def holds(path: str, lines: tuple[str, ...]) -> str:
    return shlex.join(["holds", path, *lines])


def _tar(member: str, content: bytes) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        info = tarfile.TarInfo(member)
        info.size = len(content)
        archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()
