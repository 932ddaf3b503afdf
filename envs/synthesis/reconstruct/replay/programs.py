"""Programs whose effect a log does not show, and what each may have touched."""

import re
from collections.abc import Iterator

from .commands import Command
from .diffs import Locate
from .edits import Edit
from .events import ANY, Edited, Event, Named, Ran


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SILENT = _names(
    "cd mkdir rmdir rm mv cp ln touch chmod chown test [ : true false sleep set unset export exit shopt unlink truncate"
    " gzip gunzip bzip2 bunzip2 xz unxz"
)
READERS = _names(
    "cat head tail nl grep egrep fgrep rg ls find tree wc pwd echo printf sed awk sort uniq cut tr diff cmp comm file"
    " stat du df which type whoami id date uname hostname ps top free env printenv basename dirname realpath"
    " readlink od xxd hexdump strings md5sum sha1sum sha256sum jq less more column paste seq tac rev zcat bc expr"
    " base64 clear history man help read kill pkill wait pushd popd xargs"
)
CHECKERS = _names("pytest mypy flake8 pylint pyright unittest py_compile shellcheck jest vitest")
_RUNS_ON_PATHS = _names("go cargo npm npx pnpm yarn uv poetry make mvn gradle pip pip3 apt apt-get java javac")
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|deno|ruby|perl|php|Rscript|lua|bash|sh|zsh|source|\.")
_INSTALLS = re.compile(
    r"(?:python[\d.]* -m )?pip3? (?!download)|apt(?:-get)? |(?:npm|pnpm|yarn|cargo|go) (?:install|i|ci|add|test)\b"
)
_FORMATS = re.compile(r"\b(?:black|isort|autopep8|yapf|fmt|gofmt|rustfmt|format)\b|--fix\b|--write\b")
_UNPACKS = re.compile(
    r"(?:unzip|7z|unrar|cookiecutter|django-admin|protoc|swig|split)\b"
    r"|tar (?:-?[a-zA-Z]*x|.* (?:-[a-zA-Z]*x|--extract))"
    r"|(?:npm|npx|pnpm|yarn|bun|cargo|go|uv|poetry|rails|dotnet) (?:mod )?(?:init|new|create|generate)"
)


def unknown_program(command: Command, locate: Locate) -> Iterator[Event]:
    program, line = command.program, " ".join((command.program, *command.words[1:]))
    arguments = [word.rpartition("=")[2] for word in command.words[1:] if not word.startswith("-") or "=" in word]
    script, code = locate(command.words[0]) if "/" in command.words[0] else "", command.given or ""
    shell = program in ("bash", "sh", "zsh", "source", ".")
    if _INSTALLS.match(line) and not _FORMATS.search(line[:200]):
        made = (f"{ANY}.lock", f"{ANY}-lock.", f"{ANY}.egg-info", "node_modules", "go.sum")
        changed = ("package.json", "Cargo.toml", "pyproject.toml") if len(arguments) > 1 and "pip" not in line else ()
        yield from (Edited(f"{locate(name)}{ANY}", Edit()) for name in (*made, *changed))
        return
    if _INTERPRETER.fullmatch(program):
        options, _ = command.options("c" if shell else "m c e")
        if options.get("m") in CHECKERS:
            return
        inline = options.get("c") or options.get("e") or options.get("m")
        code += f"\n{'import ' * ('m' in options)}{inline or ''}"
        arguments = [word for word in arguments if word != inline]
        script = locate(arguments.pop(0)) if arguments and not inline and "-" not in command.words else ""
        yield from [Named(script, "file")] if script else []
    elif script:
        yield Named(script, "file", executable=True)
    elif program == "eval":
        code, arguments, shell = line[5:], [], True
    elif program in ("tar", "zip", "unzip"):
        yield from _archive(command, line, arguments, locate)
        return
    rewrites = _FORMATS.search(line[:200]) and "--check" not in line and not code.strip()
    arguments = [ANY] if rewrites or program == "patch" else [] if program in _RUNS_ON_PATHS else arguments
    unpacks = bool(_UNPACKS.match(line)) or (program in ("wget", "curl") and bool({"-O", "wget"} & {*command.words}))
    yield Ran(code, script, tuple(locate(word) for word in arguments if word and word != "."), unpacks, shell)


def _archive(command: Command, line: str, arguments: list[str], locate: Locate) -> Iterator[Event]:
    archives = [word for word in arguments if re.search(r"\.(?:tar|tgz|zip|gz|bz2|xz)$", word)][:1]
    if command.program == "zip" or re.match(r"tar (?:-?[a-zA-Z]*c|.*--create)", line):
        members = arguments[arguments.index(archives[0]) + 1 :] if archives and "-C" not in command.words else []
        yield from (Named(locate(word)) for word in members)
        yield from (Edited(locate(word), Edit()) for word in archives or [f"{word}{ANY}" for word in arguments[:2]])
    else:
        yield from (Named(locate(word), "file") for word in archives)
        yield from [Ran(unpacks=True)] if _UNPACKS.match(line) else []
