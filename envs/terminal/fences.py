"""Finds a reply's fenced blocks. In a shell block, a fence within a quote or a here-document is only text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

SHELLS = ("bash", "sh", "shell", "zsh")
# A fence starts its line, but a model may also put a shell's after a sentence.
_OPENING = re.compile(
    rf"(?:^(?P<indent>[ \t]*)|(?<![`~])(?=```+(?:{'|'.join(SHELLS)})[ \t]*\r?$))"
    r"(?P<fence>`{3,}|~{3,})[ \t]*(?P<label>[\w+-]*)(?![\w+-])[^`\n]*(?:\n|\Z)",
    re.MULTILINE | re.IGNORECASE,
)
_IN_QUOTES = re.compile(r'\\.|\$\(|"', re.DOTALL)
_IN_CODE = (
    r"""\\.|(?<![^\s;&|(])#[^\n]*|\$'(?:\\.|[^\\'])*'|'[^']*'?|\(\([^\n]*?\)\)|<<<|["()\n]"""
    r"""|<<-?[ \t]*(?P<word>(?:'[^'\n]*'|"[^"\n]*"|[^\s;&|<>()`'"])+)"""
)


@dataclass(frozen=True)
class Block:
    label: str
    body: str
    closed: bool


def split_blocks(reply: str, cut: bool = False) -> Iterator[str | Block]:
    """The prose and the blocks, in order. `cut` says that the reply did not reach its end."""
    while opening := _OPENING.search(reply):
        yield reply[: opening.start()]
        label, rest = opening["label"].lower(), reply[opening.end() :]
        rest = rest.replace("\r\n", "\n") if opening[0].endswith("\r\n") else rest
        fence, indent = opening["fence"], opening["indent"] or ""
        block = _read_block(re.sub(rf"(?m)^{indent}", "", rest) if indent else rest, label, fence, cut)
        own = "\n".join(rest.split("\n")[: block.body.count("\n") + 1]) if block.closed else rest
        # Unless all its lines have the fence's indent, their spaces are the script's own.
        if block.closed and re.search(rf"(?m)^(?!{indent})[ \t]*\S.*\n", own):
            block = written if (written := _read_block(own, label, fence, cut)).closed else block
        yield block
        reply = rest[len(own) :]
    yield reply


def _read_block(text: str, label: str, opening: str, cut: bool) -> Block:
    fence = f"{opening}{opening[0]}*+"
    closing = rf"^[ \t]*{fence}[ \t]*\r?$|(?<!`){fence}\s*\Z"
    end = _script_end(text, fence, closing, cut) if label in (*SHELLS, "") else re.search(closing, text, re.M)
    return Block(label, text[: end.start()] if end else text, bool(end))


def _script_end(text: str, fence: str, closing: str, cut: bool) -> re.Match[str] | None:
    """The first closing fence that the shell would not take for text."""
    code = re.compile(rf"(?P<end>{closing})|(?P<next>^[ \t]*{fence}\w)|{_IN_CODE}", re.MULTILINE | re.DOTALL)
    nesting: list[str] = []
    documents: list[str] = []
    at = 0
    while token := (_IN_QUOTES if nesting[-1:] == ['"'] else code).search(text, at):
        at, word = token.end(), token[0]
        if token.lastgroup == "end":
            return None if documents else token
        if token.lastgroup == "next":
            break
        if token.lastgroup == "word":
            documents.append(re.sub(r"""['"\\]""", "", token["word"]))
        elif [*nesting[-1:], word] in (['"', '"'], ["(", ")"]):
            nesting.pop()
        elif word in ('"', "(", "$("):
            nesting.append(word[-1])
        while word == "\n" and documents:
            last_line = re.compile(rf"^\t*{re.escape(documents.pop(0))}(?=\r?$|{fence}\s*\Z)", re.MULTILINE)
            if not (found := last_line.search(text, at)):
                return None
            at = found.end()
    # A stray quote hid the fence. The shell says best what is wrong with that.
    first = re.search(rf"{closing}|^[ \t]*{fence}(?P<next>\w)", text, re.MULTILINE)
    return None if cut or not first or first["next"] else first
