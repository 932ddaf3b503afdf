"""Reads shell text without running it."""

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())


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
