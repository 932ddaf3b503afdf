"""Evidence of an environment's dependencies, and the Dockerfile that follows from it."""

import json
import posixpath
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...author.image import PACKAGE
from .commands import Command
from .programs import READERS, SILENT

BASE_IMAGE = "buildpack-deps:bookworm-scm"
_INSTALL = re.compile(r"(?:python[\d.]* -m |uv )?(apt|pip|npm)(?:-get|3)? (?:-\S+ )*(?:install|i|add) (.*)")
_IMPORT = re.compile(r"^\s{0,40}(?:import ([A-Za-z]\w*)(?:[.,]| as |$)|from ([A-Za-z]\w*)[\w.]* import )", re.MULTILINE)
_MANIFESTS = {"requirements.txt", "pyproject.toml", "setup.py"}
_MANIFESTS |= {"package.json", "Cargo.toml", "go.mod", "Gemfile", "pom.xml"}
_DEBIAN = {name: name for name in ("jq", "make", "gcc", "g++", "cmake", "zip", "unzip", "tree", "ruby", "npm", "cargo")}
_DEBIAN |= {name: name for name in ("sqlite3", "bc", "rsync", "file", "python3")}
_DEBIAN |= {"python": "python-is-python3", "pytest": "python3-pytest", "node": "nodejs", "npx": "npm", "go": "golang"}
_DEBIAN |= {"rg": "ripgrep", "java": "default-jdk", "javac": "default-jdk", "php": "php-cli", "mvn": "maven"}
# An import's name is installed only if it is a well-known one, since anyone can publish a package under another.
_PYPI = {name: name for name in ("numpy", "scipy", "pandas", "matplotlib", "requests", "flask", "django", "pytest")}
_PYPI |= {name: name for name in ("attrs", "click", "jinja2", "pydantic", "sympy", "networkx", "sqlalchemy", "fastapi")}
_PYPI |= {"yaml": "pyyaml", "sklearn": "scikit-learn", "PIL": "pillow", "bs4": "beautifulsoup4"}


@dataclass(frozen=True)
class Needs:
    """Evidence of what the environment had, or had to get."""

    programs: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """Python modules from neither the workspace nor the standard library. Their packages may have other names."""
    manifests: tuple[str, ...] = ()


def find_needs(
    commands: Sequence[Command], files: Mapping[str, str], code: Iterable[str], outputs: Iterable[str]
) -> Needs:
    """`code` is what the agent wrote."""
    said = "\n".join(outputs)
    programs = {c.program for c in commands if c.words and re.fullmatch(r"[a-z][\w+.-]*", c.words[0])}
    programs -= {*re.findall(r"([\w+.-]{1,40}): command not found", said)} if "not found" in said else set()
    packages = {"apt": {_DEBIAN[name] for name in programs & _DEBIAN.keys()}, "pip": set[str](), "npm": set[str]()}
    for install in filter(None, (_INSTALL.fullmatch(" ".join(command.words)) for command in commands)):
        names = re.sub(r"(?:^| )(?:-[rectif]|--[\w-]*(?:url|requirement|target|prefix)) \S+", "", install[2]).split()
        packages[install[1]] |= {name for name in names if re.fullmatch(PACKAGE, name)}
    sources = [*code, *(text for path, text in files.items() if path.endswith(".py"))]
    imports = {plain or dotted for source in sources for plain, dotted in _IMPORT.findall(source)}
    imports |= set(re.findall(r"(?:site|dist)-packages/([A-Za-z]\w*)/", said))
    imports -= {*sys.stdlib_module_names, *(part.removesuffix(".py") for path in files for part in path.split("/"))}
    packages["pip"] |= {_PYPI[name] for name in imports & _PYPI.keys()}
    manifests = [path for path in files if posixpath.basename(path) in _MANIFESTS]
    required = map(str.strip, files.get("requirements.txt", "").split("\n"))
    packages["pip"] |= {line for line in required if re.fullmatch(PACKAGE, line)}
    groups = (programs - SILENT - (READERS - _DEBIAN.keys()), *packages.values(), imports, manifests)
    return Needs(*(tuple(sorted(group)) for group in groups))


def dockerfile(root: str, needs: Needs, copies: Iterable[tuple[str, str]]) -> str:
    """`root` and the names of packages hold no character that a Dockerfile gives a meaning to."""
    apt = sorted({*needs.apt, *(["python3-pip"] if needs.pip else []), *(["npm"] if needs.npm else [])})
    lines = [f"FROM {BASE_IMAGE}"]
    lines += [f"RUN apt-get update && apt-get install -y --no-install-recommends {' '.join(apt)}"] if apt else []
    lines += [f"RUN pip install --break-system-packages {' '.join(needs.pip)}"] if needs.pip else []
    lines += [f"RUN npm install --prefix / {' '.join(needs.npm)}"] if needs.npm else []
    return "\n".join([*lines, f"WORKDIR {root}", *(f"COPY {json.dumps(list(copy))}" for copy in copies), ""])
