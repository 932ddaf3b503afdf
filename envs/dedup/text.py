"""Instructions in a form that spacing, letter case, punctuation and script do not change."""

import re
import unicodedata

from ..tasks.task import Task

_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_STOPS = r'\.(?![A-Za-z0-9])|[!?:;。।؟<>"\[\]]'
_SENTENCE_ENDS = [re.compile(_STOPS + breaks) for breaks in ("", r"|\n\s*\n", r"|\n")]


class _Spacing(dict[int, str]):
    """For `str.translate`: leaves white space between words, and nothing else."""

    def __missing__(self, code: int) -> str:
        character, category = chr(code), unicodedata.category(chr(code))
        if category[0] not in "LMN":
            self[code] = "" if category == "Cf" else " "
        else:
            self[code] = f" {character} " if unicodedata.name(character, "").startswith(_UNSPACED) else character
        return self[code]


_SPACING = _Spacing()
_ASCII_SPACING = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))


def _spaced(text: str) -> str:
    """ASCII is translated as bytes, which is many times faster."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text if text.isascii() else re.sub(r"[^\0-\x7f]+", lambda found: found[0].translate(_SPACING), text)
    return text.encode().translate(_ASCII_SPACING).decode()


def words_of(text: str) -> list[str]:
    """In a script that is written without spaces, each character counts as a word."""
    return _spaced(text).split()


def squeezed(text: str) -> str:
    """Equal for two texts that differ only in spacing, letter case and punctuation."""
    return _spaced(text).replace(" ", "")


def runs_of_words(text: str, length: int) -> set[str]:
    words = words_of(text)
    return {" ".join(words[start : start + length]) for start in range(len(words) - length + 1)}


def sentences_of(text: str) -> list[set[str]]:
    """Squeezed, in three readings: a sentence may end at no line break, at an empty line, or at every line break."""
    text = unicodedata.normalize("NFKC", text)
    return [set(map(squeezed, ends.split(text))) - {""} for ends in _SENTENCE_ENDS]


def text_of(task: Task) -> str:
    return "\n\n".join(step.instruction for step in task.steps)
