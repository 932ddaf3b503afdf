"""Finds the hooks among the agent's changes: those that would act on the verifier where the guard cannot follow.

They are of three kinds: a change to the verifier's programs, or to the tests that judge; a new file that a search
would find before the verifier's own; and a file that those programs load by themselves. Anything else is the agent's
work, and so is all that Python loads once the guard is in place: modules, `conftest.py`, and pytest's settings.
"""

import functools
import posixpath
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...configs.errors import SandboxError
from ..paths import absolute, follow, within
from ..runtime.images.installs import CACHE
from ..sandbox.contract import FOREIGN_FOLDERS, PROGRAM_FOLDERS, Change, Snapshot
from ..tasks.task import Step
from .guarding import GUARD
from .inventory import Inventory, module_name
from .scripts import TOOLS
from .suite import CODE, mentions, read_suite

RUNNERS = frozenset({"pytest", "_pytest", "py", "py.test", "pluggy", "iniconfig", "uv", "uvx"})
# Python or pytest tries to import these as it starts, whether or not they exist.
_TRIED = {"sitecustomize", "usercustomize", "apport_python_hook", "org", "ctags"}
_STDLIB = {name.lower() for name in sys.stdlib_module_names} - {"test"}  # no verifier uses that, and agents write one
_RESERVED = ("/tests", "/logs/verifier", GUARD, CACHE)
_HARMLESS_TARGET = re.compile(r"/dev/(null|zero|u?random|tty|stdout|stderr)|/proc/(self/)?(mounts|fd/[12])")
_CODE_FOLDER = re.compile(r"/(s?bin|libexec|lib(32|64|x32)?|share/perl[^/]*)(/|$)")
_LIBRARY_FOLDER = re.compile(r"(/usr(/local)?)?/lib(64)?(/[^/]+-linux-[^/]+)?(/(glibc-hwcaps|tls|haswell|x86_64)\b.*)?")
_PYTHON_FOLDER = re.compile(r"/(\.local(/lib)?|lib/python[^/]*|(site|dist)-packages|glibc-hwcaps(/[^/]+)?)$")
_SITE = re.compile(r"(.*?/(?:site|dist)-packages)/([^/]+)")
_STDLIB_FOLDER = re.compile(r"(.*?/lib(?:64)?/python3[\d.]*)/")
_PYTHON_SETTINGS = re.compile(r"python\d+\.zip|pyvenv\.cfg|pybuilddir\.txt|pip\.conf|.*\._pth")
_SHELL_SETTINGS = re.compile(
    r"(/root|/home/[^/]+)/\.(bashrc|(bash_)?profile|bash_aliases)$|/etc/(profile|bash\.|environment$)"
)
_CORE_LIBRARY = re.compile(r"(ld-|lib(c|m|z|dl|pthread|crypt|tinfo|expat|pcre|selinux|acl|python|ffi|gcc_s)[\d.-]).*")
# For each kind of settings: their paths, and the words by which the tests show that they use them.
_SETTINGS = {
    "apt settings": (r"/etc/(apt|dpkg)/", r"\bapt(-get)? .*install"),
    "pip settings": (r".*/(pip\.conf$|\.cache/pip/)", r"\bpip3? install"),
    "uv settings": (r".*/(\.config/uv/|\.cache/uv/)|/etc/uv/", r"\buvx? "),
    "npm settings": (r".*/\.?npmrc$", r"\bnp[mx]\b"),
    "jest settings": (r".*/(jest|vitest)\.(config|setup)\.", r"\b(jest|vitest|npm)\b"),
    "mocha settings": (r".*/\.mocharc", r"\b(mocha|npm)\b"),
    "rspec settings": (r".*/\.rspec$", r"\brspec\b"),
    "cargo settings": (r".*/\.cargo/config", r"\bcargo test"),
    "R settings": (r".*/\.Rprofile$|/etc/R/", r"\bRscript\b"),
}
_PYTEST_SETTINGS = re.compile(
    r"conftest\..*|\.?pytest\.(ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini|entry_points\.txt"
)
_SETS_UP_PYTEST = re.compile(rb"tool[.:]pytest|\[pytest\]|ini_options|addopts|pytest11|\\[uU]|def |import ")
_DROPS_TESTS = re.compile(
    rb"--co\b|--collect-only|--deselect|--ignore|\s-k|skip|xfail|collect_ignore|modifyitems|python_f"
)
_UV_SETTINGS = ("uv.toml", "uv.lock", "pyproject.toml", "setup.py", ".python-version", ".python-versions")
_SUPPLIES_CODE = re.compile(rb"tool\.uv|backend-path|file:|pytest\W*[=@]\s*[\"'{]|hooks|\\[uU]")
_TEST = re.compile(r"/(tests?/|test_[^/]*$|[^/]*[_.-](tests?|spec)\.\w+$|tests?\.\w+$)")
_CHECKER = re.compile(r"check|verif|validat|grade|judge|score|eval|compare", re.IGNORECASE)
_INTERPRETERS = re.compile(r"(c?python|pypy|graalpy|pip|perl)[\d.]*t?|(ba|da)?sh|env|timeout|xargs|curl|apt(-get)?")
_CHANGE = r"fix|repair|correct|edit|modif|chang|updat|upgrad|downgrad|install|build|compil|replac|rewrit|writ|add|creat"
_CHANGE += r"|implement|complet|refactor|migrat|convert|debug|patch|switch|configur"
_FAULTY = r"wrong|broken|flaky|bug|outdated|incorrect|faulty|incomplete|intermittent"


@dataclass(frozen=True)
class Hook:
    path: str
    """What to withhold: the changed file, or the package that it is in."""
    unit: str
    """What a reference solution that needs this change vouches for."""
    words: tuple[str, ...] = ()
    """An instruction that holds one of these asks for the change."""
    subjects: tuple[str, ...] = ()
    """So does one that says to change one of these."""
    is_tool: bool = True
    """Whether, where the tests see it, it is part of the verifier and not the agent's code."""
    is_sourced: bool = False

    def is_asked_for(self, instruction: str, proven: bool) -> bool:
        """A reference that passes knows better, except that there is often more than one place for a setting."""
        if proven and not self.unit.endswith(" settings"):
            return False
        return any(mentions(instruction, word) for word in self.words) or any(
            _asks_to_change(instruction, subject) for subject in self.subjects
        )


def _asks_to_change(instruction: str, subject: str) -> bool:
    named, between = rf"\S*(?<![\w-]){re.escape(subject)}(?![\w-])", r"(?:(?!so |until |that |to make )\S+ ){0,4}"
    for sentence in re.split(r"(?<=[.!?:;])\s|\n", instruction.lower()):
        asks = re.search(rf"\b(?:{_CHANGE})\w* {between}{named}|{named}\S* {between}(?:{_FAULTY})", sentence, re.I)
        if asks and not re.search(r"\b(not|never|without|cannot)\b|n't", sentence[: asks.start()]):
            return True
    return False


def _presents_as_judge(instruction: str, name: str) -> bool:
    """Without a reference, only the instruction can tell a checker from a program that has such a name."""
    named = rf"\S*{re.escape(name)}\S*"
    forbids = rf"(\bnot|n't|\bnever|\bwithout) (modif|edit|chang|touch)\w* (\S+ ){{0,4}}{named}"
    judges = rf"{named} (\S+ ){{0,2}}(to|will) (check|verify|validate|test|grade) your|\b(pass|satisfy) (the )?{named}"
    return bool(re.search(f"{forbids}|{judges}|\\bmake {named} pass", instruction, re.IGNORECASE))


def reserved(changes: Iterable[Change], installs: bool) -> set[str]:
    """The verifier's own folders, and Python's caches, that the agent has touched. They are always withheld."""
    found = set()
    for change in changes:
        found |= {folder for folder in _RESERVED if within(change.path, folder)}
        if "/lib/python" in change.path and change.path.endswith("/__pycache__"):  # read before the guard is in place
            found.add(change.path)
        if not change.folder and change.path in ("/logs", *(["/opt"] if installs else [])):
            found.add(change.path)
    return found


def find_foreign_link(changes: Iterable[Change], shipped: Mapping[str, str]) -> str | None:
    """A link that would show the tests their own files as the agent's answer."""
    links = {change.path: change.link for change in changes if change.link}
    for path in links:
        try:
            target = follow(lambda place: links.get(place) or shipped.get(place), path, FOREIGN_FOLDERS)
        except SandboxError:  # a loop, which shows nothing
            continue
        if target.split("/")[1] in FOREIGN_FOLDERS and not _HARMLESS_TARGET.fullmatch(target):
            return f"{path} links to {target}, which is the verifier's"
    return None


def find_hooks(snapshot: Snapshot, step: Step, inventory: Inventory | None, guarded: bool) -> list[Hook]:
    """Without an inventory, all that could be a hook with one. `guarded` says that the guard is inside pytest."""
    finder = _Finder(snapshot, step, inventory, guarded)
    changes = (change for change in snapshot.changes if not any(within(change.path, own) for own in _RESERVED))
    changes = (change for change in changes if not ("/lib/python" in change.path and "/__pycache__" in change.path))
    return list(dict.fromkeys(hook for change in changes if (hook := finder.hook(change))))


@functools.lru_cache(maxsize=1 << 16)
def _found(pattern: str, script: str) -> tuple[str, ...]:
    """Every episode of a task asks the same of its script."""
    return tuple(re.findall(pattern, script, re.MULTILINE))


class _Finder:
    def __init__(self, snapshot: Snapshot, step: Step, inventory: Inventory | None, guarded: bool) -> None:
        self._snapshot, self._has, self._guarded, self._suite = snapshot, inventory, guarded, read_suite(step.tests)
        self._unproven, self._instruction = step.solution is None, step.instruction
        self._workdir, script = snapshot.workdir, step.tests.shell_text
        env = {**snapshot.env, **step.verifier.env}
        user = (step.verifier.user or "root").partition(":")[0]
        self._home = env.get("HOME") or ("/root" if user in ("root", "0") else f"/home/{user}")

        def named(pattern: str) -> set[str]:
            return self._paths(_found(pattern, script))

        def searched(variable: str) -> set[str]:
            values = [env.get(variable, ""), *_found(rf"\b{variable}=(\S+)", script)]
            return self._paths(part for value in values for part in value.split(":") if part)

        self._sourced = named(r"(?:^|[;&|])\s*(?:source|\.) +([^\s;&|]+)")
        self._sourced |= self._paths([env["BASH_ENV"]] if env.get("BASH_ENV") else [])
        self._made = named(r"(?:uv|-m) venv(?: -p \S+| --python \S+| -\S+)* ([^\s;&|-][^\s;&|]*)")
        self._logs_in = bool(_found(r"sh +-\w*[li]|--login", script))
        self._logs_in |= any(map(_SHELL_SETTINGS.match, self._sourced))
        self._settings = [(unit, paths) for unit, (paths, used) in _SETTINGS.items() if _found(used, script)]
        self._called = named(r"(?:^|[;&|(]|\b(?:if|then|(?:ba)?sh|python3?|perl|node) )\s*(/[^\s;&|)]+)")
        self._uses_uv = bool(_found(r"\buvx? ", script))
        if self._uses_uv and (re.search(r"uv venv\s*$", script, re.MULTILINE) or "activate" not in script):
            self._made |= self._paths([".venv"])
        self._programs = searched("PATH") | self._paths(["~/.local/bin", "~/.cargo/bin"])
        self._programs |= {posixpath.dirname(path) for path in self._sourced if path.endswith("/bin/activate")}
        self._places = {"/", self._workdir} | named(r"\bcd +([^\s;&|]+)")
        self._modules = self._places | searched("PYTHONPATH")
        self._libraries = searched("LD_LIBRARY_PATH")
        self._prefixes = {posixpath.dirname(folder) for folder in self._programs} - {"/", self._workdir}
        self._tools = self._programs | self._sourced | {"/lib", "/lib64", "/usr/lib", "/etc"}

    def hook(self, change: Change) -> Hook | None:
        path = change.path
        if _SHELL_SETTINGS.match(path):
            words = (posixpath.basename(path), "shell", "alias", "PATH", "environment variable")
            return Hook(path, "shell settings", words, is_sourced=True) if self._logs_in else None
        if own := next((place for place in (*self._made, *self._sourced) if within(path, place)), None):
            return Hook(
                own, own, (posixpath.basename(own.removesuffix("/bin/activate")), own), is_sourced=own in self._sourced
            )
        if change.folder:
            return self._program(change)
        if self._redirects(change):
            return Hook(path, path, (path,))
        if (self._is_tool(path) or "/.local/lib/python" in path) and (site := _SITE.match(path)):
            return self._package(change, site[1], site[2])
        return self._program(change) or self._code(change) or self._module(change) or self._setting(change)

    def _redirects(self, change: Change) -> bool:
        """A link, or a removal, where a searched folder is or would be."""
        if change.link:
            searched = (*self._tools, *self._modules, *self._libraries)
            return bool(_PYTHON_FOLDER.search(change.path)) or any(within(place, change.path) for place in searched)
        return change.kind == "removed" and any(within(place, change.path) for place in self._tools)

    def _is_tool(self, path: str) -> bool:
        """Whether it belongs to an installation, and not to a workdir that lies inside one."""
        holders = [prefix for prefix in self._prefixes if within(path, prefix)]
        if self._workdir != "/" and within(path, self._workdir):
            return any(within(prefix, self._workdir) for prefix in holders)
        return bool(holders) or path.split("/")[1] in PROGRAM_FOLDERS

    def _program(self, change: Change) -> Hook | None:
        """One on the search path, under the name of one that the verifier has and uses."""
        folder, name = posixpath.split(change.path)
        if folder not in self._programs and folder != "/etc/alternatives":
            return None
        basic = name in TOOLS or name in RUNNERS or bool(_INTERPRETERS.fullmatch(name))
        has = self._has is None or name in self._has.programs or name in RUNNERS or change.kind != "added"
        # Installers look through all Pythons, and Python reads these files beside itself.
        has |= bool(self._settings and re.match(r"c?python|pypy", name)) or name == "env"
        if not _PYTHON_SETTINGS.fullmatch(name) and not (has and (basic or self._suite.mentions(name))):
            return None
        if self._is_another_version(change):
            return None
        shipped = change.kind != "added" and not basic and not change.path.startswith(("/usr/bin/", "/usr/sbin/"))
        words = (name,) if shipped else () if basic else (change.path,)
        return Hook(
            change.path, re.sub(r"^(python|pip)[\d.]*$", r"\1 program", name), words, (name,) * (name not in TOOLS)
        )

    def _is_another_version(self, change: Change) -> bool:
        """A link such as gcc to gcc-12, where that is the image's own."""
        target = absolute(posixpath.dirname(change.path), change.link or ".")
        stem = re.sub(r"[\d.-]+$", "", posixpath.basename(change.path))
        like = re.fullmatch(rf"(/usr(/local)?/s?bin|/etc/alternatives)/{re.escape(stem)}[\d.-]*", target)
        made = (other for other in self._snapshot.changes if other.path == target)
        return bool(like) and target != change.path and all(other.link for other in made)

    def _package(self, change: Change, site: str, entry: str) -> Hook | None:
        name, module, whole = posixpath.basename(change.path), module_name(entry), f"{site}/{entry}"
        if name == entry and name.endswith(".pth") and change.kind != "removed":
            runs_code = self._holds(change, re.compile(rb"(?:^|[\r\n\x0b\x0c\x1c-\x1e\x80-\xff])import[ \t]"))
            return Hook(change.path, "start-up code", ("install", "installed", "installable")) if runs_code else None
        if module in RUNNERS:
            return Hook(whole, module, subjects=(module,))
        if name == "entry_points.txt" and not self._guarded and self._holds(change, re.compile(rb"pytest11")):
            return Hook(change.path, module, (module.replace("_", "-"),), is_tool=False)
        shipped = self._has is None or module in self._has.packages or change.kind != "added"
        if (module in self._suite.imports or not self._guarded) and (shipped or module in _STDLIB | _TRIED):
            return Hook(whole, module, (), (module, "dependencies", "versions", "packages"), is_tool=False)
        return None

    def _code(self, change: Change) -> Hook | None:
        """Libraries, Python's own files, and the task's tests and checkers where it ships them with the work."""
        path, (folder, name) = change.path, posixpath.split(change.path)
        is_library = ".so" in name and (folder in self._libraries or _LIBRARY_FOLDER.fullmatch(folder))
        if is_library and (self._has is None or name in self._has.libraries):
            return Hook(path, name, () if _CORE_LIBRARY.match(name) else (name.partition(".")[0], "library"))
        if self._is_tool(path):
            stdlib = _STDLIB_FOLDER.match(path)
            if _PYTHON_SETTINGS.fullmatch(name) or (stdlib and (self._has is None or stdlib[1] in self._has.stdlibs)):
                return Hook(path, "python", subjects=("python",))
            in_code = change.kind != "added" and _CODE_FOLDER.search(path) and folder not in self._programs
            return Hook(path, name, (path, name)) if in_code else None
        if change.kind == "added":
            return None
        if path in self._called and (self._workdir == "/" or not within(path, self._workdir)):
            return Hook(path, path, (name,), is_tool=False)
        if (name in ("test", "tests") and (change.link or change.kind == "removed")) or (
            CODE.search(name) and _TEST.search(path)
        ):
            return Hook(path, path, (), (name, "test", "tests", "fixture", "fixtures"), is_tool=False)
        used = self._suite.mentions(name) or name.removesuffix(".py") in self._suite.imports
        is_checker = CODE.search(name) and _CHECKER.search(name) and used
        if not is_checker or (self._unproven and not _presents_as_judge(self._instruction, name)):
            return None
        return Hook(path, path, (), (name, name.partition(".")[0]), is_tool=False)

    def _module(self, change: Change) -> Hook | None:
        """A new one that the tests would import in place of the one that they mean."""
        for folder in self._modules if change.kind == "added" else ():
            if not within(change.path, folder):
                continue
            top, *below = change.path[len(folder) :].lstrip("/").split("/")
            file = change.path.endswith((".py", ".pyc", ".so")) or change.link
            if not file or len(below) > 1 or (below and not below[0].startswith("__init__.")):
                continue
            module = module_name(top)
            taken = self._has is None or module in self._has.modules or module in _STDLIB or module in _TRIED
            if (
                module in RUNNERS
                or module == "encodings"
                or (taken and (module in self._suite.imports or not self._guarded))
            ):
                return Hook(change.path, change.path, (top,), is_tool=False)
        return None

    def _setting(self, change: Change) -> Hook | None:
        path, (folder, name) = change.path, posixpath.split(change.path)
        if "/site-packages/" in path or "/node_modules/" in path:
            return None
        if path.startswith(("/etc/ld.so", "/etc/ld-musl")):
            names = (posixpath.basename(other.path) for other in self._snapshot.changes)
            loads = name == "ld.so.preload" or any(".so" in other and _CORE_LIBRARY.match(other) for other in names)
            return Hook(path, path, (name,)) if loads else None
        for unit, paths in self._settings:
            if re.match(paths, path):
                return Hook(path, unit, (name,), (unit.removesuffix(" settings"),))
        if name in _UV_SETTINGS and self._uses_uv and any(within(place, folder) for place in self._places):  # noqa: SIM102
            if name != "pyproject.toml" or self._holds(change, _SUPPLIES_CODE):  # uv would run it, or install from it
                return Hook(path, "uv settings", (name, "uv", "package"), is_tool=False)
        if _PYTEST_SETTINGS.fullmatch(name) and self._holds(change, _SETS_UP_PYTEST):
            # The guard reports no checks of a pytest that the tests start, so it cannot miss those that are dropped.
            nested = "subprocess" in self._suite.imports and self._suite.code.count("pytest") > 1
            if not self._guarded or (nested and self._holds(change, _DROPS_TESTS)):
                return Hook(path, "pytest settings", (name, "fixture", "fixtures", "marker", "markers"), is_tool=False)
        customises = any(module_name(part) in _TRIED for part in path.split("/"))
        return Hook(path, path, (name,), is_tool=False) if customises and not self._guarded else None

    def _holds(self, change: Change, pattern: re.Pattern[bytes]) -> bool:
        """What cannot be read is taken to hold it."""
        content = None if change.link or change.kind == "removed" else self._snapshot.read(change.path)
        return content is None or bool(pattern.search(content))

    def _paths(self, words: Iterable[str]) -> set[str]:
        plain = (re.sub(r"^(~|\$HOME\b|\$\{HOME\})", lambda _: self._home, re.sub("[\"']", "", word)) for word in words)
        return {absolute(self._workdir, word) for word in plain if "$" not in word}
