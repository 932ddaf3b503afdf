"""Finds workspaces of one language that have words in common, by TF-IDF."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from .replay.workspace import Workspace

Terms = Mapping[str, int]
_TERMS = 200
_PROSE = ("", ".md", ".rst", ".txt", ".json", ".yaml", ".yml", ".toml", ".lock", ".csv", ".log")
_DIALECTS = {".jsx": ".js", ".mjs": ".js", ".ts": ".js", ".tsx": ".js", ".h": ".c", ".hpp": ".cpp", ".cc": ".cpp"}


def language_of(workspace: Workspace) -> str:
    """The suffix that most of its code has."""
    sizes: Counter[str] = Counter()
    for file in workspace.shown:
        if (suffix := posixpath.splitext(file.path)[1].lower()) not in _PROSE:
            sizes[_DIALECTS.get(suffix, suffix)] += len(file.text)
    return max(sorted(sizes), key=sizes.__getitem__, default="")


def terms_of(workspace: Workspace) -> Terms:
    text = "\n".join(f"{file.path}\n{file.text}" for file in workspace.shown)
    words = re.findall(r"[A-Z]?[a-z]{3,30}|[A-Z]{3,30}", text)
    return dict(Counter(map(str.lower, words)).most_common(_TERMS))


def nearest(terms: Terms, others: Mapping[str, Terms]) -> list[str]:
    """Those that have anything in common with it, the most alike first. A copy has nothing to teach."""
    holders = Counter(term for each in (terms, *others.values()) for term in each)

    def unit(counts: Terms) -> dict[str, float]:
        weights = {t: (1 + math.log(n)) * math.log((len(others) + 2) / holders[t]) for t, n in counts.items()}
        length = math.hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}

    own = unit(terms)
    similarity = {
        name: sum(own.get(t, 0) * w for t, w in unit(each).items()) for name, each in others.items() if each != terms
    }
    return sorted((name for name in similarity if similarity[name] > 0), key=lambda name: (-similarity[name], name))
