"""Which outputs are right beside the reference's own, given what the instruction leaves open."""

import posixpath
import re
from collections.abc import Callable, Sequence

from .commands import programs

_ORDER = r"\b(sort|order|revers|ascending|descending|alphabetic|rank|followed by)"
_SPACING = r"\b((white)?spaces?\b|tabs?\b|indent|blank|empty lines|pad|align)"
_PRINTING = r"\b(print|display|show|output|count|list|report|echo|console|tell|say|how many)"
_DETAILS = r"\b(long|detail|information|permission|owner|size[sd]?\b|usage|count|number|sum\b|md5|sha\d|hash|checksum)"
_CUTTING = r"\b(without|only|last|extract|part|strip|remove|base ?name)"
_VALUE = re.compile(r"-?\d+(\.\d+)?|[0-9a-f]{32,}")
_LONG_LISTING = re.compile(r"[-dlpsbc][-rwxsStT]{9} \S+ \S+ (.*?)(?: -> .*)?")
_SIZED = re.compile(r"[\d.]+[KMG]? (\S*[./]\S*)")
_MATCH = re.compile(r"([^:]*[./][^:]*):(?:\d+:)? ?(.*)")


def order_of(instruction: str, command: str) -> str:
    """A list of things may come in any order unless one is asked for. A file's lines may not."""
    lists = {"find", "ls", "du", "sort", "getent"} & set(programs(command))
    searches = re.search(r"\b(grep|diff)\b[^|;&]*\s-\w*[rR]|[\s/]\*", re.sub(r"'[^']*'|\"[^\"]*\"", "", command))
    return "any" if (lists or searches) and not _says(instruction, _ORDER) else "fixed"


def spacing_of(instruction: str, output: str) -> str:
    return "exact" if _says(instruction, _SPACING) and not _VALUE.fullmatch(output.split()[0]) else "any"


def asks_for_output(instruction: str) -> bool:
    """Of a task that also changes files, where `cp -v` is as right as `cp`."""
    return _says(instruction, _PRINTING)


def answers_and_views(
    instruction: str, lines: Sequence[str], is_file: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """The right texts, with the reference's first, and the views of `output.sh` that may be taken of the agent's."""
    forms, views = [list(lines)], ["same", "listed"]
    if value := _value(instruction, lines):
        forms += [[value], *([f"{float(value):.{places}f}"] for places in (2, 3, 4) if "." in value)]
        return _texts(forms), [*views, "value", "total"]
    if all(_VALUE.fullmatch(line) for line in lines):
        return _texts(forms), [*views, "value"]

    if total := re.fullmatch(r"(\d+) total", lines[-1]) or re.fullmatch(r"(\d+) total", lines[0]):
        forms.append([line for line in lines if line != total[0]])
        forms += [] if _says(instruction, r"\b(each|per|every)\b") else [[total[1]]]
    views += ["untotalled"]
    if not _says(instruction, r"\b(first|before|after|followed|format|preced|prefix)"):
        forms += [other for form in forms for other in _pairs(form)]
    if not _says(instruction, _DETAILS):
        forms += [bare for pattern in (_LONG_LISTING, _SIZED) if (bare := _groups(pattern, lines, 1))]
    if (files := _groups(_MATCH, lines, 1)) and all(map(is_file, files)):
        if _says(instruction, r"\bfiles (that|which|with|contain)") and not _says(instruction, r"\blines?\b|number"):
            forms.append(list(dict.fromkeys(files)))
        elif not _says(instruction, r"name|path|number|\bfiles\b"):
            forms.append(_groups(_MATCH, lines, 2))

    if names := next((form for form in forms if all(map(is_file, form))), list[str]()):
        views += ["unnumbered", "files", *(["columns"] if len(names) > 1 else [])]
        if not _says(instruction, r"path|folder where|absolute"):
            forms.append([posixpath.basename(name) for name in names])
        if not any("/" in name for name in names) and not _says(instruction, _CUTTING):
            views += ["basenames"]
    elif not _says(instruction, _CUTTING):
        views += ["unnumbered", "unprefixed"]
    return _texts(forms), views


def _value(instruction: str, lines: Sequence[str]) -> str:
    """The one number or checksum that the output is, apart from the name of the file that was asked about."""
    words = [word for word in lines[0].split() if word not in ("-", "total")] if len(lines) == 1 else []
    if len(words) == 2 and re.search(r"[./]", words[1]) and posixpath.basename(words[1]) in instruction:
        words.pop()
    return words[0] if len(words) == 1 and _VALUE.fullmatch(words[0]) else ""


def _pairs(lines: Sequence[str]) -> list[list[str]]:
    """The other ways to write lines that each give a name and its count or checksum."""
    for pattern in (rf"(?P<value>{_VALUE.pattern}) (?P<name>\S+)", r"(?P<name>[^\s:]+)(?::? |:)(?P<value>\d+)"):
        pairs = [match.groupdict() for line in lines if (match := re.fullmatch(pattern, line))]
        if len(pairs) == len(lines) > 1 and not any(_VALUE.fullmatch(pair["name"]) for pair in pairs):
            shapes = ("{value} {name}", "{name} {value}", "{name}: {value}", "{name}:{value}")
            return [[shape.format(**pair) for pair in pairs] for shape in shapes]
    return []


def _groups(pattern: re.Pattern[str], lines: Sequence[str], group: int) -> list[str]:
    """Nothing unless every line matches."""
    matches = [match for line in lines if (match := pattern.fullmatch(line))]
    return [match[group] for match in matches] if len(matches) == len(lines) else []


def _texts(forms: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys("\n".join(form) for form in forms if any(form)))


def _says(instruction: str, pattern: str) -> bool:
    """Paths and quoted text are left out: /app/sorted.txt asks for no order."""
    prose = re.sub(r"""\S*/\S*|\S+\.\w+|"[^"]*"|(?<!\w)'[^']*'""", " ", instruction)
    return bool(re.search(pattern, prose, re.IGNORECASE))
