"""Reads shell text without running it."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_EXIT = re.compile(r"exit(?:[ \t]+(?:\d+|\$\?))?")


def parse(text: str) -> Node:
    return Parser(_BASH).parse(text.encode(errors="replace")).root_node


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def statements(text: str) -> list[str]:
    """A script's top-level statements, without comments. One that does not parse stays whole."""
    root = parse(text)
    if root.has_error:
        return [text]
    kept = [node for node in root.named_children if node.type != "comment"]
    return [text_of(node) + (" &" if node.next_sibling and node.next_sibling.type == "&" else "") for node in kept]


def programs(text: str) -> list[str]:
    """The names of the programs that it runs, in order, without their folders."""
    found, ahead = [], [parse(text)]
    while ahead:
        node = ahead.pop()
        if node.type == "command_name":
            found.append(text_of(node).strip("\"'\\").rpartition("/")[2])
        ahead += reversed(node.named_children)
    return list(dict.fromkeys(filter(None, found)))


def split_exit(text: str) -> tuple[str, str]:
    """What comes before a script's final `exit`, and how that is reached: `;`, `&&`, or "" if there is none."""
    root = parse(text)
    before, _, line = text.rpartition("\n")
    if root.has_error:  # the grammar does not know all of bash
        return (before.rstrip(), ";") if _EXIT.fullmatch(line) else (text, "")
    for last in [node for node in root.named_children if node.type != "comment"][-1:]:
        while last.type == "pipeline" and last.children[-1].type in ("pipeline", "list"):
            last = last.children[-1]  # the grammar puts what follows a long pipeline inside it
        joined = last.type == "list" and any(child.type == "&&" for child in last.children)
        if _EXIT.fullmatch(text_of(last.children[-1] if joined else last)):
            kept = last.children[0] if joined else last.prev_sibling
            kept = kept.prev_sibling if kept and kept.type == ";" else kept
            return text.encode(errors="replace")[: kept.end_byte if kept else 0].decode(), "&&" if joined else ";"
    return text, ""
