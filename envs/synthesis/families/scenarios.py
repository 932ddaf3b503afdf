"""Scenarios: how the agent comes to know which file to act on. Each one's last phrasing is kept out of training."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...words import TEXT_ENDINGS
from .world import Kind, Subject, World


@dataclass(frozen=True)
class Situation:
    subject: Subject
    mention: str = "that file"
    looks: tuple[str, ...] = ()
    """The commands whose output the agent must read."""
    values: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Scenario:
    arrange: Callable[[World, Kind], Situation]
    hint: str | None = None
    phrasings: tuple[str, ...] = ()
    """Sentences that lead in to the skill's."""


def _among_others(world: World, kind: Kind) -> Subject:
    """Look-alikes make a wildcard, or a guess, fail."""
    for _ in range(2):
        world.make("text" if kind.startswith("new") else kind)
    return world.make(kind)


def _named(world: World, kind: Kind) -> Situation:
    subject = _among_others(world, kind)
    return Situation(subject, subject.path)


def _previous(world: World, kind: Kind) -> Situation:
    if world.result is None or kind != "text":
        raise ValueError("this scenario needs a step before it that leaves a text file, and a skill that takes one")
    return Situation(world.result, "the result")


def _same(world: World, kind: Kind) -> Situation:
    return Situation(world.subjects[-1], "the file that this was made from")


def _inside(world: World, kind: Kind) -> Situation:
    name = world.name()
    return Situation(Subject(f"{world.subjects[-1].path}/{name}"), f"{name} in that folder")


def _noted(world: World, kind: Kind) -> Situation:
    subject = _among_others(world, kind)
    wording = world.rng.choice(("The file is {}", "Target: {}", "Use {} for this"))
    note = world.put(f"{world.word()}.txt", (wording.format(subject.path),))
    return Situation(subject, looks=(f"cat {note.path}",), values={"note": note.path})


def _relayed(world: World, kind: Kind) -> Situation:
    inner = _noted(world, kind)
    note = world.put(f"{world.word()}.txt", (f"See {inner.values['note']}",))
    return Situation(inner.subject, looks=(f"cat {note.path}", *inner.looks), values={"note": note.path})


def _configured(world: World, kind: Kind) -> Situation:
    subject = _among_others(world, kind)
    settings = world.put(f"{world.word()}.json", (json.dumps({"owner": world.word(), "target": subject.path}),))
    return Situation(subject, looks=(f"cat {settings.path}",), values={"settings": settings.path})


def _searched(world: World, kind: Kind) -> Situation:
    plain, word = _among_others(world, kind), world.word()
    while any(word.encode() in file.content for file in world.files.values()):
        word = world.word()
    subject = world.put(plain.path, (*plain.lines, f"# {word}" if "script" in kind else word))
    return Situation(subject, looks=(f"grep -r {word}",), values={"word": word})


def _listed(world: World, kind: Kind) -> Situation:
    ending, *others = world.rng.sample(TEXT_ENDINGS, 3)
    for other in others:
        world.make(kind, other)
    return Situation(world.make(kind, ending), looks=("ls",), values={"ending": ending})


def _failing(world: World, kind: Kind) -> Situation:
    subject = _among_others(world, kind)
    lines = ("#!/bin/sh", f'[ -e {subject.path} ] || echo "missing file: {subject.path}"')
    script = world.put(f"{world.word()}.sh", lines)
    return Situation(subject, looks=(f"bash {script.path}",), values={"script": script.path})


def _inspected(world: World, kind: Kind) -> Situation:
    subject = _among_others(world, kind)
    return Situation(subject, subject.path, (f"cat {subject.path}",))


SCENARIOS = {
    "named": Scenario(_named),
    "previous": Scenario(_previous),
    "same": Scenario(_same),
    "inside": Scenario(_inside),
    "inspected": Scenario(_inspected, "cat"),
    "noted": Scenario(
        _noted,
        "cat",
        (
            "{note} names a file.",
            "Read {note} to learn a file name.",
            "A file is mentioned in {note}.",
            "You will find a file's name written in {note}.",
        ),
    ),
    "relayed": Scenario(
        _relayed,
        "cat",
        (
            "{note} points to a second note, which names a file.",
            "Follow {note} to another note, and read that to learn a file name.",
            "A file is mentioned in the note that {note} refers to.",
            "Start at {note}: it leads to the note in which a file's name is written.",
        ),
    ),
    "configured": Scenario(
        _configured,
        "cat",
        (
            "{settings} names a target file.",
            "Read the target file's name from {settings}.",
            "A target file is set in {settings}.",
            "The settings in {settings} point to a target file.",
        ),
    ),
    "searched": Scenario(
        _searched,
        "grep",
        (
            "One file here contains the word {word}.",
            "Search this folder for the file containing {word}.",
            "Find the file with {word} in it.",
            "The word {word} occurs in exactly one file.",
        ),
    ),
    "listed": Scenario(
        _listed,
        "ls",
        (
            "One file here ends in {ending}.",
            "List the files and find the {ending} one.",
            "This folder has one {ending} file.",
            "Only one name in this directory has the extension {ending}.",
        ),
    ),
    "failing": Scenario(
        _failing,
        "bash",
        (
            "Running {script} reports a missing file.",
            "Run {script} to see which file is missing.",
            "The script {script} prints the name of a missing file.",
            "{script} complains that a file is absent.",
        ),
    ),
}
