"""Shell text as a flat series of pipelines. It is parsed, and never run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from ....terminal.syntax import parse, text_of
from .events import ANY

_MAX_ROUNDS, _MAX_COMMANDS = 20, 2000
_PREFIXES = {"sudo", "env", "time", "nohup", "command", "builtin", "exec", "nice", "timeout", "stdbuf"}
_PREFIX_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...] = ()
    """After expansion. Where only the shell knew the text, a word holds ANY."""
    writes: tuple[tuple[str, str], ...] = ()
    """Each redirection to a file: its operator, and the file."""
    source: str = ""
    """The file that is its input."""
    given: str | None = None
    """The text that is its input."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def redirected(self) -> bool:
        return any(not operator.startswith("2") for operator, _ in self.writes)

    def options(self, valued: str = "") -> tuple[dict[str, str], list[str]]:
        """Its options and its operands. `valued` lists the options that take a value, with spaces between."""
        options, operands, words, takes = {}, list[str](), iter(self.words[1:]), valued.split()
        for word in words:
            if word == "--":
                operands += words
            elif word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                options[name] = next(words, "") if name in takes and not equals else value
            elif re.fullmatch(r"-\d+", word):
                options["n"] = word[1:]
            elif word.startswith("-") and len(word) > 1:
                for at, letter in enumerate(word[1:], 2):
                    options[letter] = (word[at:] or next(words, "")) if letter in takes else ""
                    if letter in takes:
                        break
            else:
                operands.append(word)
        return options, operands


@dataclass
class Pipeline:
    commands: list[Command] = field(default_factory=list)
    joined: str = ";"
    """The operator before it."""
    sure: bool = True
    """False inside a branch or a loop that may not have run, or whose output went elsewhere."""
    subshells: tuple[int, ...] = ()


def pipelines(text: str, variables: dict[str, str]) -> list[Pipeline]:
    """`variables` gets those that the text sets."""
    visitor, root = _Visitor(variables), parse(text)
    visitor.sure = not root.has_error
    visitor.visit(root)
    return visitor.found


class _Visitor:
    def __init__(self, variables: dict[str, str]) -> None:
        self.found: list[Pipeline] = []
        self.sure = True
        self._variables, self._joined, self._subshells, self._visits = variables, ";", tuple[int, ...](), 0

    def visit(self, node: Node) -> None:
        match node.type:
            case "&&" | "||" | "|" | "|&":
                self._joined = node.type.replace("|&", "|")
            case "command":
                self._command(node)
            case "test_command":
                self._add(Command(("test",)))
            case "unset_command":
                self._add(Command((":",)))
            case "variable_assignment":
                self._assign(node)
            case "redirected_statement":
                self._redirected(node)
            case "for_statement":
                self._loop(node)
            case "subshell":
                self._inside(node.children, self.sure, node.id)
            case (
                "if_statement" | "while_statement" | "case_statement" | "c_style_for_statement" | "function_definition"
            ):
                self._inside(node.children, False)
            case "file_redirect":  # astray, in text that does not parse
                self._add(Command())
                self._redirect(node)
            case _:
                for child in node.children:
                    self.visit(child)

    def _inside(self, nodes: Sequence[Node], sure: bool, *subshell: int) -> None:
        outer = self.sure, self._subshells
        self.sure, self._subshells = self.sure and sure, (*self._subshells, *subshell)
        for node in nodes:
            self.visit(node)
        self.sure, self._subshells = outer

    def _add(self, command: Command) -> None:
        if self._joined != "|" or not self.found:
            self.found.append(Pipeline([], self._joined, self.sure, self._subshells))
        self.found[-1].commands.append(command)
        self._joined = ";"

    def _command(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        parts = (*(name.children if name else ()), *node.children_by_field_name("argument"))
        words = list(map(self._word, parts))
        while words and words[0] in _PREFIXES:
            words.pop(0)
            while words and _PREFIX_ARGUMENT.fullmatch(words[0]):
                words.pop(0)
        self._add(Command(tuple(words)))
        for redirect in node.children_by_field_name("redirect"):
            self._redirect(redirect)

    def _assign(self, node: Node) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name:
            known = self.sure and "+=" not in [child.type for child in node.children]
            self._variables[text_of(name)] = (self._word(value)[:4096] if value else "") if known else ANY
        self._add(Command((":",)))

    def _loop(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.children_by_field_name("body")
        values = [self._word(value) for value in node.children_by_field_name("value")]
        self._visits += len(values)
        few = 0 < len(values) <= _MAX_ROUNDS and self._visits + len(self.found) < _MAX_COMMANDS
        for value in values if few else [ANY]:
            self._variables[text_of(name) if name else ""] = value
            self._inside(body, ANY not in value)

    def _redirected(self, node: Node) -> None:
        """The grammar hangs a redirection on a whole list, though it belongs to the last command alone."""
        body = last = node.child_by_field_name("body")
        while last and last.type in ("list", "pipeline", "negated_command") and last.named_children:
            last = last.named_children[-1]
        if body and last and last.type in ("command", "redirected_statement"):
            self.visit(body)
        else:
            self._inside([body] if body else [], False)
            self._add(Command((ANY,) if body else ()))
        for redirect in node.named_children:
            if redirect.type.endswith("_redirect"):
                self._redirect(redirect)

    def _redirect(self, node: Node) -> None:
        commands = self.found[-1].commands
        if node.type == "herestring_redirect":
            commands[-1] = replace(commands[-1], given=self._word(node.children[-1]) + "\n")
        elif node.type == "heredoc_redirect":
            commands[-1] = replace(commands[-1], given=_heredoc(node))
            for child in (child for child in node.children if not child.type.startswith("heredoc_")):
                if child.type == "file_redirect":
                    self._redirect(child)
                else:
                    self.visit(child)
        elif targets := [self._word(target) for target in node.children_by_field_name("destination")]:
            operator = "".join(text_of(c) for c in node.children if not c.is_named or c.type == "file_descriptor")
            command = replace(commands[-1], words=(*commands[-1].words, *targets[1:]))
            if operator.endswith("<"):
                command = replace(command, source=targets[0])
            elif ">" in operator and not (operator.endswith("&") and re.fullmatch(r"\d+|-", targets[0])):
                command = replace(command, writes=(*command.writes, (operator, targets[0])))
            commands[-1] = command

    def _word(self, node: Node) -> str:
        text = text_of(node)
        match node.type:
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return unescaped(text[2:-1])
            case "string":
                return "".join(self._quoted(node))
            case "concatenation":
                word = "".join(map(self._word, node.children))
                return word if text[0] in "'\"" else re.sub(r"\{[^{}]*,[^{}]*\}", ANY, word)
            case "simple_expansion" | "expansion":
                return self._variables.get(text.strip("${}"), ANY)
            case "word" | "number" | "==" | "$":
                return re.sub(r"\\(.)|[*?]+|\[.*\]", lambda found: found[1] or ANY, text, flags=re.DOTALL)
        return ANY

    def _quoted(self, node: Node) -> Iterator[str]:
        raw, at = node.text or b"", 1
        for child in [*(child for child in node.named_children if child.type != "string_content"), None]:
            end = child.start_byte - node.start_byte if child else len(raw) - 1
            if child:  # the grammar counts white space before an expansion as part of it
                end += len(child.text or b"") - len((child.text or b"").lstrip())
            yield re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", raw[at:end].decode(errors="replace"))
            if child:
                yield self._variables.get(text_of(child).strip().strip("${}"), ANY)
                at = child.end_byte - node.start_byte


def _heredoc(node: Node) -> str:
    """From the raw text, since the grammar drops the white space at a body's start."""
    start = next((text_of(child) for child in node.children if child.type == "heredoc_start"), "")
    body = text_of(node).partition("\n")[2]
    body = body[: body.rfind("\n") + 1]
    if node.children[0].type == "<<-":
        body = re.sub(r"^\t+", "", body, flags=re.MULTILINE)
    return body if start[:1] in ("'", '"', "\\") or not re.search(r"[$`\\]", body) else body + ANY


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], ANY), text)
