"""Tells the values in a shell command from its programs, flags and syntax."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ....envs.trajectory import Trajectory

# A shell parser would not do: values also hide inside quoted sed and awk programs, and replies may not parse.
_VALUE = r"[\w./]*\w(?:-\w[\w./]*\w|-\w)*"
_PIECE = re.compile(
    rf"""(?P<syntax>\$\{{?\w+|\\.|\d?>&\d|2>|/dev/null|(?<![\w./])[ugoa]*\+[rwx]+|\bs/|(?<!\S)--?[A-Za-z][A-Za-z-]*)
    |(?P<value>{_VALUE})|(?P<quote>['"])|(?P<next>\$\(|[|;&(`\n])|(?P<redirect>>)""",
    re.VERBOSE,
)
_RUNS_NEXT = {"sudo", "xargs", "then", "do", "else", "if", "while", "time", "nohup"}
_SUBCOMMANDS = {"git", "pip", "pip3", "apt", "apt-get", "npm", "cargo", "go", "openssl", "systemctl", "uv", "tar"}
_KEYWORDS = {"print", "printf", "END", "BEGIN", "NR", "NF", "in"}
_HEREDOC = re.compile(r"(<<-? *(['\"]?)(\w+)\2[^\n]*\n).*?(?:^\s*\3$|\Z)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Literal:
    text: str
    start: int
    written_to: bool


def values(text: str) -> set[str]:
    """The words and paths of a text, and the parts of each."""
    whole = re.findall(_VALUE, text)
    return {part for value in whole for part in (value, *value.split("/"), *re.findall(r"[^\W_]+", value)) if part}


def is_known(value: str, known: set[str]) -> bool:
    """A path may be put together from known parts, under the workdir, with one more ending such as `.gz`."""
    parts = [part for part in re.sub(r"^/\w+/", "", value).split("/") if part not in ("", ".", "..")]
    return value in known or all(part in known or re.sub(r"(\.\w+)\.\w+$", r"\1", part) in known for part in parts)


def is_distinctive(value: str) -> bool:
    """A file name, a long number or an identifier with digits: unlike a word, it does not come up by chance."""
    return bool(re.search(r"\w\w\.[A-Za-z]\w*$|\d{3}|^(?=.*\d.*\d)(?=.*[A-Za-z]).{5}", value))


def without_heredocs(command: str) -> str:
    return _HEREDOC.sub(r"\1", command).strip()


def literals(command: str) -> Iterator[Literal]:
    expects_program, quote, written_to = True, "", False
    for piece in _PIECE.finditer(command):
        text = piece[0]
        if piece["quote"]:
            quote = "" if quote == text else quote or text
        elif piece["next"] and not quote:
            expects_program = True
        elif piece["redirect"] and not quote:
            written_to, expects_program = True, False
        elif piece["value"]:
            if expects_program and not quote and "/" not in text:
                expects_program = text in _RUNS_NEXT or text in _SUBCOMMANDS
            elif text not in _KEYWORDS and not re.fullmatch(r"[A-Za-z]", text):
                yield Literal(text, piece.start(), written_to)
                expects_program = False
            written_to = False


def typed_answers(command: str) -> set[str]:
    """The values that a command types straight into a file."""
    typed = re.findall(
        r"(?:^|[;&|])\s*((?:echo|printf) [^\n;&|>]*)(?:>|\| *tee)", without_heredocs(command), re.MULTILINE
    )
    return {literal.text for part in typed if "$" not in part for literal in literals(part)}


def programs(command: str) -> set[str]:
    return set(re.findall(r"(?:^|[|;&(])\s*([\w.-]+)", without_heredocs(command), re.MULTILINE))


def hidden_values(source: Trajectory) -> set[str]:
    """What a success found out or worked out: the values that the task's own text does not give."""
    observed = values("\n".join(turn.observation for turn in source.turns if not turn.failed))
    hidden = {value for value in observed if is_distinctive(value)}
    for command in source.commands:
        hidden |= {value for value in values(command) if is_distinctive(value)}
        # Other plain words, as of a script or a commit message, are too common to mark an answer.
        used = {literal.text for literal in literals(without_heredocs(command))} & observed
        hidden |= {value for value in used | typed_answers(command) if len(value) > 1}
    given = values(source.instruction)
    tools = set().union(*map(programs, source.commands))
    return {value for value in hidden - tools if not is_known(value, given)}
