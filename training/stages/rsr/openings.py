"""A family's opening: the first tokens that most of the policy's passes in it share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ...rollout.episode import Episode

Opening = tuple[int, ...]


def openings(passes: Iterable[Episode]) -> dict[str, Opening]:
    """By family. Each task counts once, so that nothing particular to one task is in an opening."""
    replies: dict[str, dict[str, Opening]] = defaultdict(dict)
    for episode in passes:
        replies[episode.trajectory.family][episode.trajectory.task] = tuple(episode.replies[0].ids.tolist())
    return {family: found for family, own in replies.items() if (found := _shared_start(list(own.values())))}


def _shared_start(replies: Sequence[Opening]) -> Opening:
    """The longest that more than half of them have, and at least two."""
    shared: Opening = ()
    while starts := Counter(reply[: len(shared) + 1] for reply in replies if len(reply) > len(shared)):
        ((start, count),) = starts.most_common(1)
        if count < 2 or 2 * count <= len(replies):
            break
        shared = start
    return shared
