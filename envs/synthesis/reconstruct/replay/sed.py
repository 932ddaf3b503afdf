"""`sed -i`. A simple script is an edit that can be undone."""

import re
from collections.abc import Iterator

from .commands import Command
from .diffs import Locate
from .edits import Change, Edit, Splice, Substitute
from .events import ANY, Edited, Event, Moved

_SUBSTITUTION = re.compile(r"(?:\d+(?:,[\d$]+)?)?s([/|#,@:])((?:\\.|(?!\1)[^\\])*)\1((?:\\.|(?!\1)[^\\])*)\1g?")


def in_place(command: Command) -> bool:
    return command.program == "sed" and any(re.match(r"-[nErsz]*i|--in-place", word) for word in command.words)


def sed_edits(command: Command, locate: Locate) -> Iterator[Event]:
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
