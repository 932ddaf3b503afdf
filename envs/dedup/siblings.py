"""Siblings are variants of one task, such as `x_medium` and `x_hard`. A split keeps them on one side."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..tasks.task import Task
from .copies import MANY, Identities, NearCopies
from .text import text_of

_LEVEL = "easy|medium|hard|easier|harder|simple|basic|intermediate|advanced|expert"
_VARIANT = re.compile(
    rf"^(?:(?:{_LEVEL}) )+|(?: (?:(?:{_LEVEL}|copy|alt|variant|version|level|rev)(?: ?\d+)?|v\d+(?: \d)?))+$"
)
_MOST = 12  # more tasks than this with one stem show a scheme of names, such as task-v1 to task-v500


def stems(tasks: Sequence[Task]) -> dict[str, str]:
    """For each lineage that is named as a variant or has one, its name without the variant's part.

    A number alone marks a variant only beside the bare name: `x-2` is a sibling of `x`, and `task-2` not of `task-1`.
    """
    names = {task.lineage: re.sub(r"[-_. ()]+", " ", task.lineage.casefold()).strip() for task in tasks}
    present, members = set(names.values()), defaultdict(list)
    for lineage, name in names.items():
        unnumbered = re.sub(r" \d$", "", name)
        members[_VARIANT.sub("", unnumbered if unnumbered in present else name)].append(lineage)
    return {
        lineage: stem
        for stem, group in members.items()
        if len(group) <= min(_MOST, max(MANY, len(names) / 2)) and any(names[each] != stem for each in group)
        for lineage in group
    }


def sibling_groups(tasks: Sequence[Task]) -> dict[str, str]:
    """A name for each lineage, which it shares with its siblings: by their names, and by their instructions."""
    by_name = stems(tasks)
    lineages = {task.lineage: task.lineage for task in tasks}
    # Groups that hold nearly the whole corpus cannot be split, and show only that its tasks follow a template.
    for groups in (_joined(lineages | by_name, _alike(tasks)), lineages | by_name):
        sizes = Counter(groups.values())
        if len(sizes) > 1 and max(sizes.values()) <= max(MANY, 0.8 * len(groups)):
            return groups
    return lineages


def _alike(tasks: Sequence[Task]) -> Iterator[tuple[str, str]]:
    """Pairs of lineages with the same instruction, or nearly."""
    identities = Identities(tasks)
    first: dict[str, Task] = {}
    for task in tasks:
        yield task.lineage, first.setdefault(identities.of(task), task).lineage
    worded = [task for task in first.values() if not task.composition and not identities.is_generic(task)]
    near = NearCopies(texts := list(map(text_of, worded)))
    for task, text in zip(worded, texts, strict=True):
        yield from ((task.lineage, worded[place].lineage) for place in near.of(text, mutual=True))


def _joined(groups: dict[str, str], pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Groups that a pair links become one, under the least of their names."""
    above: dict[str, str] = {}

    def root(name: str) -> str:
        while name in above:
            name = above[name]
        return name

    for pair in pairs:
        least, other = sorted(root(groups[lineage]) for lineage in pair)
        if least != other:
            above[other] = least
    return {lineage: root(name) for lineage, name in groups.items()}
