"""What a model has trained on, as hashes that travel in its folder and hold no text."""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...configs.errors import UserError
from ..storage import read_record, write_record
from ..tasks.task import Task
from .copies import boilerplate_from, generic_from, is_vague, problem_of
from .text import sentences_of, squeezed, text_of

FILE = "trained_on.json"
_WIDTH = 8  # characters of one hash
_ALIKE = 0.75  # lower than for words, since one changed word costs a whole sentence
_LEAST_OWN_BYTES = 120  # unrelated tasks can share a sentence or two


def task_fingerprint(task: Task) -> str:
    """The hashes of its instruction with its environment, of its instruction, and of each sentence."""
    text = text_of(task)
    return _hash(problem_of(task)) + _hash(squeezed(text)) + _sentence_hashes(text)


def chat_fingerprint(messages: Sequence[str]) -> str:
    """`messages` are all that precedes the first reply, then each later one. Those are hashed whole."""
    return "".join(_hash(squeezed(message)) for message in messages) + _sentence_hashes(messages[0])


@dataclass(frozen=True)
class Fingerprints:
    tasks: frozenset[str] = frozenset()
    chats: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.tasks or self.chats)

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        return Fingerprints(self.tasks | other.tasks, self.chats | other.chats)

    def write(self, model: Path) -> None:
        write_record(model / FILE, {"tasks": sorted(self.tasks), "chats": sorted(self.chats)})

    def seen(self, tasks: Sequence[Task]) -> list[Task]:
        """Those that were trained on, under any name and in any place. Ask for all at once."""
        if not self:
            return []
        problems: dict[str, set[str]] = defaultdict(set)  # by instruction
        for fingerprint in self.tasks:
            problems[fingerprint[_WIDTH : 2 * _WIDTH]].add(fingerprint[:_WIDTH])
        trained = {instruction: set(own) for instruction, own in problems.items()}
        asked = [(task, _hash(squeezed(text_of(task))), _hash(problem_of(task))) for task in tasks]
        for _, instruction, problem in asked:
            problems[instruction].add(problem)
        sentences = _Sentences(self, tasks)

        def is_seen(task: Task, instruction: str, problem: str) -> bool:
            if is_vague(task) or len(problems[instruction]) >= generic_from(squeezed(text_of(task))):
                return problem in trained.get(instruction, ())
            return instruction in trained or sentences.hold(task)

        return [each[0] for each in asked if is_seen(*each)]


class _Sentences:
    """Which fingerprints hold each sentence of some tasks."""

    def __init__(self, known: Fingerprints, tasks: Iterable[Task]) -> None:
        fingerprints = [*known.chats, *{fingerprint[_WIDTH:] for fingerprint in known.tasks}]
        self._chats, self._boilerplate = len(known.chats), boilerplate_from(len(fingerprints))
        self._holders: dict[str, list[int]] = {
            _hash(sentence): [] for task in tasks for reading in _readings(task) for sentence in reading
        }
        for number, fingerprint in enumerate(fingerprints):
            hashes = {fingerprint[start : start + _WIDTH] for start in range(0, len(fingerprint), _WIDTH)}
            for found in self._holders.keys() & hashes:
                self._holders[found].append(number)

    def hold(self, task: Task) -> bool:
        """Whether one chat or task has all of its sentences, or nearly all of those that are no boilerplate."""
        for reading in _readings(task):
            sentences = [(len(sentence.encode()), self._holders[_hash(sentence)]) for sentence in reading]
            own = [(size, holders) for size, holders in sentences if len(holders) < self._boilerplate]
            total, own_total = (sum(size for size, _ in part) for part in (sentences, own))
            if own and not any(holders for _, holders in own):
                continue
            shared, own_shared = _sizes_by_holder(sentences), _sizes_by_holder(own)
            for holder, size in shared.items():
                if size == total and holder < self._chats:
                    return True
                alike = size >= _ALIKE * total and own_shared[holder] >= max(_LEAST_OWN_BYTES, _ALIKE * own_total)
                if alike and not task.composition:
                    return True
        return False


def read_fingerprints(model: str | Path) -> Fingerprints:
    """Of a model's folder. One that termrise did not train has none."""
    folder = Path(model).expanduser()
    if not (path := folder / FILE).is_file():
        return _from_its_run(folder.resolve())
    record = read_record(path)
    lists = [record.get("tasks"), record.get("chats")]
    if not all(isinstance(each, list) and all(isinstance(item, str) for item in each) for each in lists):
        raise UserError(f"{path}: is damaged; put back the file that the run wrote")
    return Fingerprints(frozenset(record["tasks"]), frozenset(record["chats"]))


def episode_fingerprints(stage: Path) -> Fingerprints:
    """Of the instructions in a stage's episodes, for a stage that kept no fingerprints."""
    if not (path := stage / "episodes.jsonl").is_file():
        return Fingerprints()
    with path.open("rb") as lines:
        instructions = {json.loads(line)["instruction"] for line in lines if line.endswith(b"\n")}
    return Fingerprints(chats=frozenset(chat_fingerprint([instruction]) for instruction in instructions))


def _from_its_run(actor: Path) -> Fingerprints:
    found, stages = Fingerprints(), actor.parent.parent
    if (actor.name, stages.name) == ("actor", "stages") and (summary := stages.parent / "summary.json").is_file():
        names = [stage["name"] for stage in read_record(summary)["stages"]]
        for name in names[: names.index(actor.parent.name) + 1] if actor.parent.name in names else ():
            found |= episode_fingerprints(stages / Path(name).name)
    return found


def _readings(task: Task) -> list[set[str]]:
    """A chat's opening has only the first instruction of a task with several steps."""
    return [{squeezed(task.instruction)} - {""}, *sentences_of(task.instruction)]


def _sizes_by_holder(sentences: Iterable[tuple[int, list[int]]]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for size, holders in sentences:
        sizes.update(dict.fromkeys(holders, size))
    return sizes


def _sentence_hashes(text: str) -> str:
    return "".join(sorted(map(_hash, set().union(*sentences_of(text)))))


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=6).digest()).decode()
