"""Reads which packages a reference solution installs, so that an agent without a network can install them too."""

import functools
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from ...digests import digest
from ...tasks.task import Task
from .installs import MAY_INSTALL, count_options, debian_names, install_commands, requirements_of, with_requirements

_FILES = Path(__file__).parent / "agent_cache"


@dataclass(frozen=True)
class Packages:
    """Only names from public indexes. No address, path or command of the solution gets into the cache."""

    debian: tuple[str, ...]
    python: tuple[tuple[str, ...], ...]
    """The requirements of each command."""

    @property
    def key(self) -> str:
        return digest("packages", self.debian, self.python)

    def write(self, folder: Path) -> None:
        """Makes the folder, with the script that fetches them and its lists."""
        shutil.copytree(_FILES, folder)
        (folder / "debian.txt").write_text("".join(f"{name}\n" for name in self.debian))
        (folder / "python.txt").write_text("".join(f"{' '.join(group)}\n" for group in self.python))


def find_packages(task: Task) -> Packages | None:
    solutions = [step.solution for step in task.steps if step.solution]
    # A solution with no files is typed into a shell, and its command ends with what is typed.
    text = "\n".join(script.shell_text if script.copies else shlex.split(script.command)[-1] for script in solutions)
    if not MAY_INSTALL.search(text):
        return None
    files = [file for script in solutions for file in script.files]
    if (dockerfile := task.environment.dockerfile) and re.search(r"\s(-r|--requirement)[ =]\S+\.txt", text):
        files += sorted(file for file in dockerfile.context.rglob("*.txt") if file.is_file())
    return _read(with_requirements(text, files))


@functools.lru_cache(maxsize=4096)
def _read(text: str) -> Packages | None:
    debian: list[str] = []
    python: list[list[str]] = []
    for words, _ in install_commands(text):
        match words:
            case ["apt-get" | "apt", *rest] if "install" in rest:
                debian += debian_names(rest)
            case (
                ["pip" | "pip3", "install", *rest]
                | [_, "-m", "pip", "install", *rest]
                | ["uv", "pip" | "tool", "install", *rest]
                | ["uv", "add", *rest]
            ) if "--no-index" not in rest:
                python.append(requirements_of(rest))
                if any(word.startswith((".", "/")) and not word.endswith((".txt", ".whl")) for word in rest):
                    python.append(["setuptools", "wheel"])  # what pip builds a local project with
            case ["uvx", *rest] | ["uv", "run", *rest]:
                count = count_options(rest)
                extra = re.findall(r"(?:^| )(?:--with|--from|-w)[ =](\S+)", " ".join(rest[:count]))
                tool = rest[count : count + 1] if words[0] == "uvx" and "--from" not in rest else []
                python.append(requirements_of([*extra, *tool]))
    groups = tuple(dict.fromkeys(tuple(sorted(group)) for group in python if group))
    return Packages(tuple(sorted(set(debian))), groups) if debian or groups else None
