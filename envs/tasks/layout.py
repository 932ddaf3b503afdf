"""Works out, without a builder, what a Dockerfile's COPY, WORKDIR, ENV, `mkdir` and `chmod` lines do to an image."""

import posixpath
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ...configs.errors import SandboxError, UserError
from ..paths import absolute, follow
from .dockerfile import DEFAULT_PATH, Instruction, assignments, global_arguments, usual_workdir
from .expansion import NeedsBuilder, expand_word
from .plan import WITHOUT_EFFECT, BuildPlan, file_commands, is_simple, read_plan
from .task import Copy, Dockerfile, Layout

FOLDER, FILE = "/", ""
"""What is at a path. Any other text is the target of a link."""
PLAIN_IMAGE = re.compile(r"(debian|ubuntu|buildpack-deps)(:.*)?")
_EMPTY_FOLDERS = ("home", "media", "mnt", "opt", "srv", "tmp")
_FOLDERS = re.compile(
    r"/(bin|boot|dev|etc|home|lib|media|mnt|opt|proc|root|run|run/lock|sbin|srv|sys|tmp|usr|var|var/(backups|cache|lib"
    r"|local|lock|log|mail|opt|run|spool|tmp)|var/(cache|lib|log)/(apt|debconf|dpkg|misc|systemd))?"
)


@dataclass(frozen=True)
class BaseImage:
    """What is known of the image that the lines act on."""

    look: Callable[[str], str | None]
    """What is at a path that leads through no link, or None."""
    variable: Callable[[str], str | None]
    workdir: str | None


def read_layout(dockerfile: Dockerfile) -> tuple[Layout | None, str]:
    """The layout on a plain Debian, if no line runs a program. Otherwise what needs a build."""
    plan = read_plan(dockerfile)
    if plan.obstacle:
        return None, plan.obstacle
    if first := next((item for item in plan.body if item.word == "RUN" or not is_simple(item)), None):
        return None, f"Dockerfile line {first.first}: {first.word}"
    plain = bool(PLAIN_IMAGE.fullmatch(plan.base))

    def variable(name: str) -> str | None:
        if name != "PATH" and not plain:
            raise NeedsBuilder
        return DEFAULT_PATH if name == "PATH" else None

    base = BaseImage(lambda path: FOLDER if _FOLDERS.fullmatch(path) else None, variable, usual_workdir(plan.base))
    try:
        layout = lay_out(plan, base)
    except NeedsBuilder as error:
        return None, str(error)
    except ValueError as error:
        raise UserError(f"{dockerfile.path}: {error}") from error
    tops = [copy.destination.split("/")[1] for copy in layout.copies]
    known = all(top in _EMPTY_FOLDERS or not _FOLDERS.fullmatch(f"/{top}") for top in tops)
    return replace(layout, exact=layout.exact and plain and known and not plan.arguments), ""


def lay_out(plan: BuildPlan, base: BaseImage) -> Layout:
    """What the plan's own lines do. Raises NeedsBuilder if that is not sure, and ValueError if they are wrong."""
    build = _Build(plan, base)
    for item in plan.own:
        try:
            if not is_simple(item):
                raise NeedsBuilder
            build.apply(item)
        except (NeedsBuilder, SandboxError) as error:
            raise NeedsBuilder(str(error) or f"Dockerfile line {item.first}: {item.word}") from error
        except ValueError as error:
            raise ValueError(f"line {item.first}: {item.word}: {error}") from error
    return Layout(plan.base, build.workdir, build.env, tuple(build.copies), build.exact)


class _Build:
    def __init__(self, plan: BuildPlan, base: BaseImage) -> None:
        self._plan, self._base = plan, base
        self.workdir, self.exact = base.workdir, True
        self.env: dict[str, str] = {}
        self.copies: list[Copy] = []
        self._arguments: dict[str, str | None] = {}
        self._made = {self.workdir: FOLDER} if self.workdir and base.look(self.workdir) is None else {}
        self._files: dict[str, tuple[Path, int]] = {}  # the source and the mode of each that was copied

    def apply(self, item: Instruction) -> None:
        if item.word in WITHOUT_EFFECT:
            return
        if item.word == "ENV":
            self.env |= {name: value or "" for name, value in assignments(item, self._variable).items()}
        elif item.word == "ARG":
            self.exact = False
            outer = global_arguments(self._plan.arguments, {})
            for name, value in assignments(item, self._variable).items():
                if name in self.env or self._base.variable(name) is not None:  # builders differ on which wins
                    raise NeedsBuilder
                if value is None and name in self._arguments:
                    raise NeedsBuilder
                self._arguments[name] = outer(name) if value is None else value
        elif item.word == "WORKDIR":
            if not (path := expand_word(item.rest, self._variable)):
                raise ValueError("needs an argument")
            self.workdir = self._absolute(path)
            self._add_folder(self._real(self.workdir))
        elif item.word == "COPY":
            self._copy(item)
        else:
            for words in file_commands(item) or ():
                self._run(*words)

    def _variable(self, name: str) -> str | None:
        if name in self.env:
            return self.env[name]
        self.exact = False
        return self._arguments[name] if name in self._arguments else self._base.variable(name)

    def _absolute(self, path: str) -> str:
        self.exact &= path.startswith("/") or self.workdir is not None
        return absolute(self.workdir or "/", path)

    def _look(self, path: str) -> str | None:
        return self._made[path] if path in self._made else self._base.look(path)

    def _real(self, path: str) -> str:
        return follow(lambda place: None if (kind := self._look(place)) == FOLDER else kind, path)

    def _make(self, path: str, kind: str) -> None:
        """Builders differ, or fail, where one kind of thing lands on another."""
        if path != "/":
            self._make(posixpath.dirname(path), FOLDER)
        if self._look(path) not in (None, kind) or path.split("/")[1] in ("dev", "proc", "sys"):
            raise NeedsBuilder
        self._made[path] = kind

    def _add_folder(self, path: str) -> None:
        if self._look(path) is None:
            self.copies.append(Copy(self._plan.context, path, only=()))
        self._make(path, FOLDER)

    def _run(self, program: str, option: str, *paths: str) -> None:
        folders = (self._variable("PATH") or DEFAULT_PATH).split(":")
        if not any(self._look(self._real(absolute(folder, program))) == FILE for folder in folders):
            raise NeedsBuilder
        for given in paths if program == "chmod" or option == "-p" else (option, *paths):
            path = self._real(self._absolute(given))
            if program == "chmod":
                if path not in self._files:
                    raise NeedsBuilder
                source, mode = self._files[path]
                mode = int(option, 8) if option.isdecimal() else mode | (0o100 if option == "u+x" else 0o111)
                self._files[path] = source, mode
                self.copies.append(Copy(source, path, mode))
            elif option == "-p" or (self._look(path) is None and self._look(posixpath.dirname(path)) == FOLDER):
                self._add_folder(path)
            else:
                raise NeedsBuilder

    def _copy(self, item: Instruction) -> None:
        if self._plan.ignores:
            raise NeedsBuilder(".dockerignore")
        flags: Mapping[str, str] = {name: value for name, _, value in (flag.partition("=") for flag in item.flags)}
        mode = int(flags["--chmod"], 8) if "--chmod" in flags else None
        self.exact &= "--chown" not in flags
        words = [expand_word(word, self._variable) for word in item.as_list or item.rest.split()]
        if len(words) < 2:
            raise ValueError("needs a source and a destination")
        if not all(words) or (item.as_list is None and any(len(word.split()) > 1 for word in words)):
            raise NeedsBuilder
        *patterns, target = words
        sources = [source for pattern in patterns for source in self._sources(pattern)]
        said_folder = target.endswith("/") or target == "."
        destination = self._real(given := self._absolute(target))
        into_folder = said_folder or self._look(destination) == FOLDER
        if not into_folder and (destination != given or (target.endswith("/.") and not all(map(Path.is_dir, sources)))):
            raise NeedsBuilder
        if len(sources) > 1 and not said_folder:
            raise NeedsBuilder
        if "--link" in flags and (destination != given or into_folder != said_folder):  # it does not see the image
            raise NeedsBuilder
        for source in sources:
            if source.is_dir():
                copy = Copy(source, destination, mode)
            else:
                copy = Copy(source, posixpath.join(destination, source.name) if into_folder else destination, mode)
                self.exact &= said_folder or posixpath.dirname(destination) == self.workdir != "/"
            self._add_copy(copy)

    def _add_copy(self, copy: Copy) -> None:
        for source in copy.members:
            path = absolute(copy.destination, str(source.relative_to(copy.source)))
            status = source.stat() if source == copy.source else source.lstat()
            if stat.S_ISLNK(status.st_mode):
                self._make(path, "/." if (target := str(source.readlink())) == FOLDER else target)
            elif stat.S_ISDIR(status.st_mode):
                self._make(path, FOLDER)
            elif stat.S_ISREG(status.st_mode) and not status.st_mode & 0o7000:
                self._make(path, FILE)
                self._files[path] = source, status.st_mode & 0o777 if copy.mode is None else copy.mode
            else:
                raise NeedsBuilder
        self.copies.append(copy)

    def _sources(self, pattern: str) -> list[Path]:
        """A wildcard may match nothing."""
        context, relative = self._plan.context, absolute("/", pattern)[1:]
        if re.search(r"\*\*|\\|\[[\^!]", relative):  # Go's patterns differ from Python's
            raise NeedsBuilder
        if re.search(r"[*?\[]", relative):
            found = sorted(context.glob(relative))
            if any(source.is_symlink() for source in found):
                raise NeedsBuilder
            return found
        if (source := context / relative).exists():
            return [source]
        if posixpath.normpath(pattern).split("/")[0] == "..":
            raise ValueError(f'"{pattern}" is outside {context.name}/; move it inside')
        raise ValueError(f'{context.name}/ has no "{pattern}"')
