"""Whether a program, whose effect a log does not show, may have written a file."""

import posixpath
import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape

from ...terminal.syntax import programs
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
_ONLY_READS = re.compile(
    r"""open\([^,()]*(?:, *["']rb?["'][^()]*|, *encoding[^()]*)?\)|(?i:read_?\w*|load\w*)\(|import """
)
_DELEGATES = re.compile(r"system|popen|exec|require|\buse |import [{*]|argv|ARGV|`|os\.re")
_PLAIN = sys.stdlib_module_names - {"subprocess", "shutil", "tarfile", "zipfile", "importlib", "runpy", "venv"}
_PLAIN |= {"numpy", "pandas", "scipy", "matplotlib", "yaml", "sklearn", "PIL"}
_WALKS = re.compile(r"glob\(|os\.walk|listdir|iterdir|readdir")


def is_source(path: str) -> bool:
    """People write these, and programs seldom do."""
    return bool(_SOURCE.search(path))


def self_contained(code: str, shell: bool) -> bool:
    """Whether it hands no work to other programs or libraries, so that it names every file that it writes."""
    if shell:
        return "$" not in code and {*programs(code)} <= (READERS | SILENT) - {"cd", "xargs"}
    imports = re.findall(r"(?:^|;)\s{0,40}(?:import|from) (\w+(?:, ?\w+)*)", code, re.MULTILINE)
    return not _DELEGATES.search(code) and {name.strip() for names in imports for name in names.split(",")} <= _PLAIN


def covers(pattern: str, path: str) -> bool:
    """Whether it is the path, or a folder above it."""
    if ANY not in pattern:
        return path == pattern or path.startswith(pattern.rstrip("/") + "/")
    return fnmatchcase(path, glob := escape(pattern).replace(ANY, "*")) or fnmatchcase(path, f"{glob}/*")


@dataclass(frozen=True)
class Risk:
    step: int
    paths: tuple[str, ...] = ()
    code: str = ""
    program: bool = False
    """Whether it may have made files of its own choosing."""
    unpacks: bool = False

    def may_change(self, path: str) -> bool:
        if any(covers(pattern, path) for pattern in self.paths):
            return True
        if not self.code:
            return False
        name = posixpath.basename(path)
        if name in self.code and _WRITES.search(self.code):
            naming = re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-])")
            lines = [line for line in self.code.split("\n") if name in line and naming.search(line)]
            return any(_WRITES.search(line) or not _ONLY_READS.search(line) for line in lines)
        suffix = posixpath.splitext(name)[1]
        patterned = bool(suffix) and any(f"{start}{suffix}{end}" in self.code for start in "*'\"}" for end in "'\"")
        return patterned and bool(_WALKS.search(self.code) and _WRITES.search(self.code))

    def may_create(self, path: str) -> bool:
        if self.unpacks or self.may_change(path):
            return True
        if re.search(rf"""['"/]{re.escape(posixpath.basename(path))}['"]""", self.code):  # only to read it, then
            return False
        if self.program and not is_source(path):
            return True
        suffix = re.escape(posixpath.splitext(path)[1])
        computed = rf"""(?:[}}'"]|[%$]\w{{1,30}}){suffix}['"]"""
        return bool(self.code and _WRITES.search(self.code) and (not suffix or re.search(computed, self.code)))
