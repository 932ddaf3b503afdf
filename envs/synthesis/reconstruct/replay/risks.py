"""Whether a program, whose effect a log does not show, may have written a file."""

import re
import sys
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property, lru_cache
from glob import escape

from ....terminal.syntax import programs
from .events import ANY
from .programs import READERS, SILENT

_SOURCE = re.compile(
    r"(?:\.(?:py|pyi|pyx|js|jsx|mjs|cjs|ts|tsx|vue|svelte|css|scss|go|rs|c|h|cc|cpp|hpp|cs|java|kt|scala|swift|rb|php|pl"
    r"|lua|r|R|jl|hs|ml|ex|sh|sql|md|rst|toml|ini|cfg|conf|ya?ml|gradle|mod)"
    r"|/(?:Makefile|Dockerfile|README\w*|LICENSE|Gemfile|pom\.xml|(?:package|tsconfig)\.json|requirements\.txt|\.gitignore))\Z"
)
_WRITES = re.compile(
    r"""["'][wax]b?\+?["']|(?i:write|dump|save|rename|copy|move|inplace)|to_\w+\(|[^-=]> ?\S|sed -i|\btee\b"""
)
_ONLY_READS = re.compile(r"""open\([^,()]*(?:, *["']rb?["'][^()]*|, *encoding[^()]*)?\)|(?i:read_?\w*|load\w*)\(""")
_DELEGATES = re.compile(r"system|popen|exec|require|\buse |import [{*]|argv|ARGV|`|os\.re")
_PLAIN = sys.stdlib_module_names - {"subprocess", "shutil", "tarfile", "zipfile", "importlib", "runpy", "venv"}
_PLAIN |= {"numpy", "pandas", "scipy", "matplotlib", "yaml", "sklearn", "PIL"}
_WALKS = re.compile(r"glob\(|os\.walk|listdir|iterdir|readdir")


@lru_cache(maxsize=1)  # one path is held against every program in turn
def is_source(path: str) -> bool:
    """People write these, and programs seldom do."""
    return bool(_SOURCE.search(path))


def self_contained(code: str, shell: bool) -> bool:
    """Whether it hands no work to other programs or libraries, so that it names every file that it writes."""
    if shell:
        return "$" not in code and {*programs(code)} <= (READERS | SILENT) - {"cd", "xargs"}
    imports = re.findall(r"(?:^|;)\s{0,40}(?:import|from) (\w+(?:, ?\w+)*)", code, re.MULTILINE)
    return not _DELEGATES.search(code) and {name.strip() for names in imports for name in names.split(",")} <= _PLAIN


@dataclass(frozen=True)
class Risk:
    step: int
    paths: tuple[str, ...] = ()
    code: str = ""
    program: bool = False
    """Whether it may have made files of its own choosing."""
    unpacks: bool = False

    def may_change(self, path: str) -> bool:
        if self._covered and self._covered.match(path):
            return True
        name = path.rpartition("/")[2]
        if name not in self._acting:
            return self._writes and name.rpartition(".")[2] in self._walked
        # Code that hands its work on may have a file written by passing its name.
        naming = rf"(?<![\w.-]){re.escape(name)}" + (r"(?![\w-])" if self._writes else "['\"]")
        return (self._writes or self.program) and bool(re.search(naming, self._acting))

    def may_create(self, path: str) -> bool:
        if self.unpacks or self.may_change(path):
            return True
        name = path.rpartition("/")[2]
        if name in self._quoted:  # only to read it, then
            return False
        if self.program and not is_source(path):
            return True
        return self._writes and ("." not in name or name.rpartition(".")[2] in self._computed)

    @cached_property
    def _acting(self) -> str:
        """Its code, without comments and lines that plainly only read."""
        lines = (line for line in self.code.split("\n") if not line.lstrip().startswith("#"))
        return "\n".join(line for line in lines if _WRITES.search(line) or not _ONLY_READS.search(line))

    @cached_property
    def _covered(self) -> re.Pattern[str] | None:
        """Its paths, and all below them."""
        globs = [escape(path.rstrip("/")).replace(ANY, "*") for path in self.paths]
        return re.compile("|".join(translate(glob + end) for glob in globs for end in ("", "/*"))) if globs else None

    @cached_property
    def _writes(self) -> bool:
        return bool(_WRITES.search(self.code))

    @cached_property
    def _quoted(self) -> set[str]:
        return set(re.findall(r"""['"/]([^'"/\s]{1,200})(?=['"])""", self.code))

    @cached_property
    def _computed(self) -> set[str]:
        """The suffixes of names that it puts together."""
        return set(re.findall(r"""(?:[*}'"]|[%$]\w{1,30})\.(\w{1,20})['"]""", self.code))

    @cached_property
    def _walked(self) -> set[str]:
        return self._computed if _WALKS.search(self.code) else set()
