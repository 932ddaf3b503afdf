"""An editing tool's work as shell commands. What a log holds only ever stands in quotes."""

import posixpath
from collections.abc import Iterable
from shlex import quote

from .diffs import read_patch
from .edits import Append, Overwrite, Replace, Splice
from .events import Edited, Event, Moved, Ran, Removed
from .text import joined

UNKNOWN = "false # the log does not show this change"


def as_shell(events: Iterable[Event]) -> str:
    return " &&\n".join(filter(None, map(_command, events)))


def patcher(patches: Iterable[str]) -> str:
    """A shell function in place of Codex's `apply_patch`. Each call of it makes the next patch's changes."""
    changes = (as_shell(read_patch(patch, lambda path: posixpath.join(".", path))) or "false" for patch in patches)
    cases = "".join(f"{number}) {change} ;;\n" for number, change in enumerate(changes, 1))
    return f"patched=0; apply_patch() {{ case $((++patched)) in\n{cases}esac; }}; applypatch() {{ apply_patch; }}"


def _command(event: Event) -> str:
    match event:
        case Removed(path):
            return f"rm -- {quote(path)}"
        case Moved(path, target):
            return f"mkdir -p {quote(posixpath.dirname(target))} && mv -- {quote(path)} {quote(target)}"
        case Ran(code) if code:
            return f"python3 -c {quote(code)}"
        case Edited(path, Overwrite(content) as edit):
            operator = ">>" if isinstance(edit, Append) else ">"
            return f"mkdir -p {quote(posixpath.dirname(path))} && printf %s {quote(content)} {operator}{quote(path)}"
        case Edited(path, Replace(old, new, everywhere)):
            read = f'old={quote(old)} new={quote(new)} text=$(cat {quote(path)} && echo .) && [[ $text == *"$old"* ]]'
            return (
                f'{read} &&\ntext=${{text%.}} && printf %s "${{text/{"/" * everywhere}"$old"/"$new"}}" >{quote(path)}'
            )
        case Edited(path, Splice(start, count, lines)):
            file = quote(path)
            parts = f"head -n {start - 1} {file} && printf %s {quote(joined(lines))} && tail -n +{start + count} {file}"
            return f'text=$({parts} && echo .) && printf %s "${{text%.}}" >{file}'
        case Edited():
            return f"{{ {UNKNOWN}\n}}"
    return ""
