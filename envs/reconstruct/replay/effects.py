"""What a command does to files, as far as its words tell."""

import posixpath
import re
from collections.abc import Iterator

from .commands import Command, unescaped
from .diffs import Locate, read_patch
from .edits import Append, Change, Edit, Overwrite, Splice, Substitute
from .events import ANY, Edited, Event, MadeFolder, ModeChanged, Moved, Named, Ran, Recorded, Removed

SILENT = frozenset(
    "cd mkdir rmdir rm mv cp ln touch chmod chown test [ : true false sleep set unset export exit shopt unlink truncate"
    " gzip gunzip bzip2 bunzip2 xz unxz".split()
)
READERS = frozenset(
    "cat head tail nl grep egrep fgrep rg ls find tree wc pwd echo printf sed awk sort uniq cut tr diff cmp comm file stat"
    " du df which type whoami id date uname hostname ps top free env printenv basename dirname realpath readlink od xxd"
    " hexdump strings md5sum sha1sum sha256sum jq less more column paste seq tac rev zcat bc expr base64 clear history"
    " man help read kill pkill wait pushd popd xargs".split()
)
_CHECKERS = frozenset("pytest mypy flake8 pylint pyright unittest py_compile shellcheck jest vitest".split())
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|deno|ruby|perl|php|Rscript|lua|bash|sh|zsh|source|\.")
_RUNS_ON_PATHS = frozenset(
    "go cargo npm npx pnpm yarn uv poetry make mvn gradle pip pip3 apt apt-get java javac".split()
)
_FORMATS = re.compile(r"\b(?:black|isort|autopep8|yapf|fmt|gofmt|rustfmt|format)\b|--fix\b|--write\b")
_UNPACKS = re.compile(
    r"(?:unzip|7z|unrar|cookiecutter|django-admin|protoc|swig|split)\b|tar (?:-?[a-zA-Z]*x|.* (?:-[a-zA-Z]*x|--extract))"
    r"|(?:npm|npx|pnpm|yarn|bun|cargo|go|uv|poetry|rails|dotnet) (?:mod )?(?:init|new|create|generate)"
)
_PACKED = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "gunzip": ".gz", "bunzip2": ".bz2", "unxz": ".xz"}
_GIT_REWRITES = (
    "checkout",
    "restore",
    "reset",
    "stash",
    "apply",
    "am",
    "merge",
    "pull",
    "rebase",
    "revert",
    "switch",
    "cherry-pick",
)
_SUBSTITUTION = re.compile(r"(?:\d+(?:,[\d$]+)?)?s([/|#,@:])((?:\\.|(?!\1)[^\\])*)\1((?:\\.|(?!\1)[^\\])*)\1g?")


def printed(command: Command) -> str | None:
    """Its output, if that does not depend on any file."""
    words, text = list(command.words[1:]), None
    if command.program == "echo":
        flags = words.pop(0) if words and re.fullmatch(r"-[ne]+", words[0]) else ""
        text = (unescaped if "e" in flags else str)(" ".join(words)) + "\n" * ("n" not in flags)
    elif command.program == "printf" and words and "%" not in words[0]:
        text = unescaped(words[0])
    elif command.program == "printf" and words[:1] in (["%s"], ["%s\\n"]):
        text = "".join(word + unescaped(words[0][2:]) for word in words[1:] or [""])
    elif command.program in ("cat", "tee") and not (command.program == "cat" and words):
        text = command.given
    elif command.program in ("", ":", "true"):
        text = ""
    return None if text is None or ANY in text else text


def redirections(command: Command, text: str | None, locate: Locate) -> Iterator[Event]:
    """`text` is its output, if that is known."""
    targets = list(command.writes)
    if command.program == "tee":
        options, files = command.options()
        targets += [(">>" if options.keys() & {"a", "append"} else ">", file) for file in files]
    for operator, target in targets:
        if not target.startswith("/dev/"):
            known = text is not None and not operator.startswith("2")
            yield Edited(locate(target), (Append if ">>" in operator else Overwrite)(text or "") if known else Edit())


def effects(command: Command, locate: Locate, sure: bool) -> Iterator[Event]:
    """Unless it is `sure` to have worked, it shows nothing to have been there, and no edit can be undone."""
    for event in _effects(command, locate):
        if sure or isinstance(event, Ran | Recorded | ModeChanged):
            yield event
        elif isinstance(event, Edited):
            yield Edited(event.path, Edit())
        elif isinstance(event, Moved):
            yield Moved(event.path, event.target, copy=True)
        elif isinstance(event, MadeFolder):
            yield MadeFolder(event.path, False)


def _effects(command: Command, locate: Locate) -> Iterator[Event]:
    program = command.program
    options, operands = command.options(
        {"mkdir": "m", "mv": "t", "cp": "t", "touch": "d t r", "truncate": "s"}.get(program, "")
    )
    paths = [locate(operand) for operand in operands]
    if options.keys() & {"help", "version"}:
        return
    match program:
        case "mkdir":
            yield from (MadeFolder(path, not options.keys() & {"p", "parents"}) for path in paths)
        case "touch" | "truncate":
            yield from (Edited(path, Append("") if program == "touch" else Edit()) for path in paths)
        case "rm" | "rmdir" | "unlink":
            for path in paths:
                if not options.keys() & {"f", "force"}:
                    yield Named(path, "folder" if program == "rmdir" else "unknown" if options else "file")
                yield Removed(path)
        case "mv" | "cp" | "ln" | "install" | "rsync" if paths:
            target = options.get("t") or (operands.pop() if len(paths) > 1 else ".")
            into = (
                "t" in options or len(operands) > 1 or target.endswith("/") or posixpath.basename(target) in (".", "..")
            )
            for source in operands:
                yield from [] if "s" in options else [Named(locate(source))]
                place = posixpath.join(target, posixpath.basename(source.rstrip("/"))) if into else target
                yield from (
                    [Edited(f"{locate(place)}/{ANY}", Edit())] if source.endswith("/.") or program == "rsync" else []
                )
                yield Moved(locate(source), locate(place), copy=program != "mv")
        case "chmod" | "chown":
            for path in paths[0 if re.fullmatch(r"-[rwx]+", "".join(command.words[1:2])) else 1 :]:
                yield from (Named(path), ModeChanged(path))
        case _ if program in _PACKED:
            unpacking, suffix = "un" in program or "d" in options, _PACKED[program]
            for path in paths if not options.keys() & {"c", "l", "t", "stdout"} else ():
                yield from (
                    Named(path, "file"),
                    Moved(path, path.removesuffix(suffix) if unpacking else path + suffix, True),
                )
                yield from [] if options.keys() & {"k", "keep"} else [Removed(path)]
        case "sed" if any(re.match(r"-[nErsz]*i|--in-place", word) for word in command.words):
            yield from _sed(command, locate)
        case "apply_patch" | "applypatch":
            yield from read_patch(command.given or "".join(operands[:1]), locate)
        case "git":
            yield from _git(command, locate)
        case "find" | "xargs":
            yield from _for_each(command, locate)
        case "sort" if output := command.options("o k t")[0].get("o"):
            yield Edited(locate(output), Edit())
        case "uniq" if len(paths) == 2:
            yield Edited(paths[1], Edit())
        case "awk" if "inplace" in operands or re.search(r'print[^;}]*> *["$(]', "".join(operands[:1])):
            yield Ran(" ".join(operands), paths=tuple(paths) if "inplace" in operands else ())
        case _ if program not in (*SILENT, *READERS, *_CHECKERS, "", "tee", ANY):
            yield from _program(command, locate)


def _sed(command: Command, locate: Locate) -> Iterator[Event]:
    backup = next((word[2:] for word in command.words if word.startswith("-i")), "")
    backup = backup if not backup.isalpha() else ""
    words = tuple("-i" if backup and word == f"-i{backup}" else word for word in command.words if word)
    options, files = Command(words).options("e f expression")
    script = options.get("e") or options.get("expression") or options.get("f") or (files.pop(0) if files else "")
    edit: Edit = Change()
    if not options.keys() & {"n", "f", "z"} and words.count("-e") < 2 and ANY not in script:
        edit = _sed_edit(script)
    for path in map(locate, files):
        yield from [Moved(path, path + backup, copy=True)] if backup else []
        yield Edited(path, edit)


def _sed_edit(script: str) -> Edit:
    if lines := re.fullmatch(r"([1-9]\d{0,4})(?:,([1-9]\d{0,4}))?d", script):
        return Splice(int(lines[1]), max(1, int(lines[2] or lines[1]) - int(lines[1]) + 1), ())
    if added := re.fullmatch(r"([1-9]\d{0,5})([iac])(?:\\\n?| +)([^\\\n]+)", script):
        return Splice(int(added[1]) + (added[2] == "a"), int(added[2] == "c"), (added[3],))
    if (found := _SUBSTITUTION.fullmatch(script)) and not re.search(r"&|\\\w", found[3]):
        plain = not re.search(r"(?<!\\)[*\[^$+?|{]|\\[\w(|{+?<>]", found[2])
        old, new = (re.sub(r"\\(.)", r"\1", part) for part in (found[2], found[3]))
        return Substitute(old if plain and old else None, new)
    return Change()


def git_words(command: Command) -> tuple[str, ...]:
    """From the subcommand on."""
    words = command.words[1:]
    while words and words[0].startswith("-"):
        words = words[2 if words[0] in ("-C", "-c") else 1 :]
    return words


def _git(command: Command, locate: Locate) -> Iterator[Event]:
    action, *rest = git_words(command) or ("",)
    if action in ("add", "commit", "mv", "rm"):
        yield Recorded(committed=action == "commit")
    if action in ("mv", "rm") and "--cached" not in rest:
        yield from _effects(Command((action, *rest)), locate)
    elif action == "add":
        yield from (Named(locate(word)) for word in rest if not word.startswith("-"))
    elif action == "clone":
        yield Ran(unpacks=True)
    elif action in _GIT_REWRITES and not {"-b", "-c", "list", "--check", "show"} & {*rest}:
        # Files go back to what was committed, which is how they were found unless the agent has committed since.
        named = (
            [word for word in rest if "." in word and not word.startswith("-")]
            if action in ("checkout", "restore")
            else []
        )
        yield from [] if named or action in ("stash", "apply") else [Recorded(committed=True)]
        yield from (Edited(f"{locate(word)}{ANY}", Change()) for word in named or [ANY])


def _for_each(command: Command, locate: Locate) -> Iterator[Event]:
    """find and xargs run a command on paths that the log does not show."""
    words = command.words
    if command.program == "find":
        start = next((at + 1 for at, word in enumerate(words) if word in ("-exec", "-execdir", "-ok")), len(words))
        name = words[words.index("-name") + 1 :][:1] if words.count("-name") == 1 and "!" not in words else ()
        each = ANY + "".join(name).replace("*", ANY)
    else:
        start, each = next((at for at, word in enumerate(words) if at and word[:1].isalpha()), len(words)), ANY
    inner = [word.replace("{}", each) for word in words[start:] if word not in (";", "+")]
    if inner:
        yield from effects(Command(tuple(inner if each in inner else [*inner, each])), locate, False)


def _program(command: Command, locate: Locate) -> Iterator[Event]:
    program, line = command.program, " ".join((command.program, *command.words[1:]))
    arguments = [word.rpartition("=")[2] for word in command.words[1:] if not word.startswith("-") or "=" in word]
    script, code = locate(command.words[0]) if "/" in command.words[0] else "", command.given or ""
    if _INTERPRETER.fullmatch(program):
        options, _ = command.options("m c e")
        if options.get("m") in _CHECKERS:
            return
        inline = options.get("c") or options.get("e") or options.get("m")
        code, arguments = f"{code}\n{inline or ''}", [word for word in arguments if word != inline]
        script = locate(arguments.pop(0)) if arguments and not inline and "-" not in command.words else ""
        yield from [Named(script, "file")] if script else []
    elif script:
        yield Named(script, "file", executable=True)
    elif program in ("tar", "zip") and not _UNPACKS.match(line):
        archives = [word for word in arguments if re.search(r"\.(?:tar|tgz|zip|gz|bz2|xz)$", word)][:1]
        if program == "zip" or re.match(r"tar (?:-?[a-zA-Z]*c|.*--create)", line):
            members = arguments[arguments.index(archives[0]) + 1 :] if archives and "-C" not in command.words else []
            yield from (Named(locate(word)) for word in members)
            yield from (Edited(locate(word), Edit()) for word in archives or [f"{word}{ANY}" for word in arguments[:2]])
        return
    rewrites = _FORMATS.search(line[:200]) and "--check" not in line and not code.strip()
    arguments = [ANY] if rewrites or program == "patch" else [] if program in _RUNS_ON_PATHS else arguments
    unpacks = bool(_UNPACKS.match(line)) or program in ("wget", "curl") and bool({"-O", "wget"} & {*command.words})
    yield Ran(code, script, tuple(locate(word) for word in arguments if word and word != "."), unpacks)
