"""A command's output, and where a harness cut it."""

import re
from dataclasses import dataclass

from .text import Lines, split

_CUT = re.compile(
    r"\[\.\.\. [^\]\n]{0,80}(?:omitted|truncated)[^\]\n]{0,80}\]"
    r"|…\d+ (?:tokens|chars|bytes|lines) truncated…"
    r"|\[\d+ (?:lines|characters|chars|bytes) (?:truncated|omitted|elided)[^\]\n]{0,80}\]"
    r"|<response clipped>|<persisted-output>|<elided_chars>|<NOTE>(?:To save on|Due to the max|This file is too)"
    r"|^[\[(<. …]+(?i:(?:output |content |file |results? |observation )?(?:are |is |was )?"
    r"(?:truncated|clipped))\b.{0,160}$"
    r"|^Warning: truncated output.*",
    re.MULTILINE,
)


def pieces(output: str) -> list[str]:
    """The text between its cuts, without the lines that a cut may have split."""
    may_be_cut = any(word in output for word in ("trunc", "omitted", "clipped", "Trunc", "elided", "<"))
    parts = _CUT.split(output) if may_be_cut else [output]
    for at in range(len(parts) - 1):
        parts[at] = parts[at].rstrip("\n. ").rpartition("\n")[0] + "\n" if "\n" in parts[at].strip("\n. ") else ""
        parts[at + 1] = parts[at + 1].lstrip("\n. ").partition("\n")[2]
    return parts


@dataclass(frozen=True)
class ExpectedOutput:
    text: str
    ends: str = "trimmed"
    unfinished: bool = False

    @property
    def cut(self) -> bool:
        return self.unfinished or len(pieces(self.text)) > 1

    @property
    def binary(self) -> bool:
        return "\0" in self.text or "\ufffd" in self.text

    def parts(self) -> list[Lines]:
        """The lines before the first cut, and after each."""
        parts = pieces(self.text)
        if self.unfinished:
            parts = [*parts[:-1], parts[-1].rstrip("\n").rpartition("\n")[0], ""]
        return list(map(split, parts))

    def lines(self) -> list[str]:
        return [line for part in self.parts() for line in part]
