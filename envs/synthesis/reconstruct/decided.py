"""Whether a request leaves only one right outcome at a path. In doubt it does not, since the checks compare bytes."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .replay.workspace import Workspace, relative

_QUOTED = r"```[^\n`]*\n(.*?)```|`([^`\n]+)`|\"([^\"\n]+)\"|“([^”\n]+)”|(?<!\w)'([^'\n]+)'(?!\w)"
_LITERAL = r"(?:the (?:\w+ )?(?:word|text|string|line|name|value) )?(`[^`]+`|\"[^\"]+\"|'[^']+'|\S+?)"
_SWAP = re.compile(
    rf"\b(?:replace|change|rename|from) (?:(?:all|every|each)(?: \w+ of)? )?{_LITERAL}(?: in \S+)? (?:with|to|by) "
    rf"{_LITERAL}[.,;]?(?:\s|$)",
    re.IGNORECASE,
)
_CHOICE = re.compile(
    r"(?<![\w./-])(?:such as|for (?:example|instance)|e\.g|something|like|or|one of|at least|either"
    r"|(?:larg|bigg|small|old|new)e(?:r|st))(?![\w/-]|\.\w)",
    re.IGNORECASE,
)
_PROGRAM = re.compile(r"\b(?:script|program|function|prints?|outputs?|includes?|mentions?|about|starts?|ends)\b", re.I)
_DICTATES = r"(?:write|put|append|add|containing|contains?|holding|holds?|says?|content|text|line|word)s?:?"


@dataclass(frozen=True)
class Request:
    workspace: Workspace
    before: Mapping[str, str]
    """What was at each path, as describe.sh names it."""
    changed: Sequence[str]

    def says(self, words: str) -> bool:
        return bool(re.search(rf"\b(?:{words})\b", self.workspace.request, re.IGNORECASE))

    def doubt(self, path: str, content: str, text: str | None) -> str:
        """What is left open about this outcome at the path, or nothing. `text` is the file's new text."""
        if choice := _CHOICE.search(re.sub(_QUOTED, "", self.workspace.request, flags=re.DOTALL)):
            return f'it leaves a choice ("{choice[0]}")'
        name = relative(path, self.workspace.root)
        if not self._identifies(path):
            return f"it does not name {name}"
        if content == self.before[path]:
            return ""
        if content == "absent":
            return (
                ""
                if self.says("delete|remove|rm|erase|move|rename|change the name")
                else f"it does not ask to remove {name}"
            )
        copied = self.says(r"copy|duplicate|move|rename|change the name|back ?up|g(?:un)?zip|(?:de)?compress")
        if content == "folder" or (copied and any(self.before[p] == content for p in self._sources())):
            return ""
        linked = content.startswith("link") and self.says("symlink|symbolic link")
        return (
            "" if linked or (text is not None and self._dictates(path, text)) else f"it does not fix the text of {name}"
        )

    def _sources(self) -> Iterator[str]:
        return (path for path, content in self.before.items() if content != "absent" and self._identifies(path))

    def _identifies(self, path: str) -> bool:
        request, (folder, name) = self.workspace.request, posixpath.split(path)
        if self.before.get(path, "absent") != "absent":
            namesakes = [
                other for other in self.before if other.endswith(f"/{name}") and self.before[other] != "absent"
            ]
            suffix = re.escape(posixpath.splitext(name)[1] or "/")
            every = re.search(rf"(?<![\w.])\*?{suffix}\b", request) and self._all_changed(f".*{suffix}$")
            named = _names(request, name) and (len(namesakes) == 1 or self._spells(path))
            inside = folder != self.workspace.root and folder in self.before and self._identifies(folder)
            inside = inside and self._all_changed(re.escape(f"{folder}/"))
            return bool(
                named or every or self._is_pointed_to(name) or (inside and self.says("delete|remove|move|rename"))
            )
        packed = path.removesuffix(".gz") if path.endswith(".gz") else f"{path}.gz"
        if path.endswith(".gz") and not self.says(r"gz\w*"):
            return False
        kin = (
            other for other in self.before if other == packed or (other.endswith(f"/{name}") and self._spells(folder))
        )
        return self._spells(path) or any(self.before[other] != "absent" and self._identifies(other) for other in kin)

    def _all_changed(self, pattern: str) -> bool:
        """Whether the work took in every such file. If it picked some, the request does not say which."""
        names = {posixpath.basename(path).removesuffix(".gz") for path in self.changed}
        files = (
            path for path, content in self.before.items() if content.startswith("file") and re.match(pattern, path)
        )
        return all(posixpath.basename(path).removesuffix(".gz") in names for path in files)

    def _spells(self, path: str) -> bool:
        parts = relative(path, self.workspace.root).strip("/").split("/")
        return all(part and _names(self.workspace.request, part) for part in parts)

    def _is_pointed_to(self, name: str) -> bool:
        """By a file that the request names, and that names no other file."""
        names = {posixpath.basename(path) for path, content in self.before.items() if content != "absent"}
        notes = (file for file in self.workspace.shown if _names(self.workspace.request, posixpath.basename(file.path)))
        return any(file.state == "whole" and {n for n in names if _names(file.text, n)} == {name} for file in notes)

    def _dictates(self, path: str, text: str) -> bool:
        request, new = self.workspace.request, text.removesuffix("\n")
        files = {self.workspace.absolute(file.path): file for file in self.workspace.shown}
        old = files[path].text.removesuffix("\n") if path in files else None
        if old is not None:
            swapped = old
            for first, second in _SWAP.findall(request):
                swapped = swapped.replace(_unquoted(first), _unquoted(second))
            if swapped == new:
                # Whether a part of a longer word is meant too is a matter of taste.
                firsts = (_unquoted(first) for first, _ in _SWAP.findall(request))
                return all(
                    old.count(first) == len(re.findall(rf"(?<!\w){re.escape(first)}(?!\w)", old)) for first in firsts
                )
            if self.says("append|at the end|to the end") and new.startswith(f"{old}\n"):
                new = new[len(old) + 1 :]
            elif not self.says("overwrite|only|exactly"):
                return False
        if not new:
            return self.says("empty|touch")
        if f"\n{new}\n```" in request and re.search(rf"```[^\n`]*\n{re.escape(new)}\n```", request):
            return self.says("content|contents|exactly|containing|text")
        if _PROGRAM.search(re.sub(rf"{_QUOTED}|\S*[./]\w\S*", "", request, flags=re.DOTALL)):
            return False
        quoted = ["".join(parts) for parts in re.findall(_QUOTED, request, re.DOTALL)]
        bare = re.search(
            rf"(?i:\b{_DICTATES}) (?!(?i:an?|the|some|your)\b){re.escape(new)}(?: (?:to|in|into) |\.?$)", request
        )
        return bool(bare) or (new in quoted and not _names(path, new))


def _names(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text))


def _unquoted(literal: str) -> str:
    return literal[1:-1] if len(literal) > 2 and literal[0] == literal[-1] in "`'\"" else literal
