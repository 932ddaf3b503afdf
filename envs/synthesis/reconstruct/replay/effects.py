"""What a command does to files, as far as its words tell."""

import posixpath
import re
from collections.abc import Iterator

from .commands import Command, unescaped
from .diffs import Locate, read_patch
from .edits import Append, Change, Edit, Overwrite
from .events import ANY, Edited, Event, MadeFolder, ModeChanged, Moved, Named, Ran, Recorded, Removed
from .programs import CHECKERS, READERS, SILENT, unknown_program
from .sed import in_place, sed_edits

_PACKED = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "gunzip": ".gz", "bunzip2": ".bz2", "unxz": ".xz"}
_GIT_REWRITES = re.compile("checkout|restore|reset|stash|apply|am|merge|pull|rebase|revert|switch|cherry-pick")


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
    valued = {"mkdir": "m", "mv": "t", "cp": "t", "touch": "d t r", "truncate": "s"}
    options, operands = command.options(valued.get(program, ""))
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
            names_folder = target.endswith("/") or posixpath.basename(target) in (".", "..")
            into = "t" in options or len(operands) > 1 or names_folder
            for source in operands:
                yield from [] if "s" in options else [Named(locate(source))]
                place = posixpath.join(target, posixpath.basename(source.rstrip("/"))) if into else target
                if source.endswith("/.") or program == "rsync":
                    yield Edited(f"{locate(place)}/{ANY}", Edit())
                yield Moved(locate(source), locate(place), copy=program != "mv")
        case "chmod" | "chown":
            for path in paths[0 if re.fullmatch(r"-[rwx]+", "".join(command.words[1:2])) else 1 :]:
                yield from (Named(path), ModeChanged(path))
        case _ if program in _PACKED:
            unpacking, suffix = "un" in program or "d" in options, _PACKED[program]
            for path in paths if not options.keys() & {"c", "l", "t", "stdout"} else ():
                yield Named(path, "file")
                yield Moved(path, path.removesuffix(suffix) if unpacking else path + suffix, copy=True)
                yield from [] if options.keys() & {"k", "keep"} else [Removed(path)]
        case "sed" if in_place(command):
            yield from sed_edits(command, locate)
        case "apply_patch" | "applypatch":
            yield from read_patch(command.given or "".join(operands[:1]), locate)
        case "git":
            yield from _git(command, locate)
        case "find" | "xargs":
            yield from _for_each(command, locate)
        case "sort" if output := command.options("o k t")[0].get("o"):
            yield Edited(locate(output), Edit())
        case "dd":
            yield from (Edited(locate(word[3:]), Edit()) for word in operands if word.startswith("of="))
        case "uniq" if len(paths) == 2:
            yield Edited(paths[1], Edit())
        case "awk" if "inplace" in operands or re.search(r'print[^;}]*> *["$(]', "".join(operands[:1])):
            yield Ran(" ".join(operands), paths=tuple(paths) if "inplace" in operands else ())
        case _ if program not in (*SILENT, *READERS, *CHECKERS, "", "tee", ANY):
            yield from unknown_program(command, locate)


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
    elif _GIT_REWRITES.fullmatch(action) and not {"-b", "-c", "list", "--check", "show"} & {*rest}:
        # Files go back to what was committed, which is how they were found unless the agent has committed since.
        operands = rest if action in ("checkout", "restore") else []
        named = [word for word in operands if "." in word and not word.startswith("-")]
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
