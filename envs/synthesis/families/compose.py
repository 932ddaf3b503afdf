"""Builds one task from a sequence of steps."""

import random
from collections.abc import Sequence
from pathlib import Path

import jinja2

from ...tasks.write import Draft, File
from .catalogue import ALL_SKILLS, FamilyStep
from .scenarios import SCENARIOS
from .world import FileCheck, World

VERIFIER_SCRIPT = jinja2.Template(
    (Path(__file__).parent / "verifier.sh.jinja").read_text(), trim_blocks=True, keep_trailing_newline=True
)


def compose(family: str, steps: Sequence[FamilyStep], seed: int, unseen_phrasing: bool = False) -> Draft:
    world = World(random.Random(seed))

    def phrase(phrasings: Sequence[str]) -> str:
        return phrasings[-1] if unseen_phrasing else world.rng.choice(phrasings[:-1])

    sentences, commands, hints = list[str](), list[str](), list[str | None]()
    must_read = False
    for step in steps:
        scenario, skill = SCENARIOS[step.scenario], ALL_SKILLS[step.skill]
        situation = scenario.arrange(world, skill.needs)
        work = skill.apply(world, situation.subject)
        world.subjects.append(situation.subject)
        if scenario.phrasings:
            sentences.append(phrase(scenario.phrasings).format(**situation.values))
        sentences.append(phrase(skill.phrasings).format(file=situation.mention, **work.values))
        must_read |= bool(situation.looks)
        commands += situation.looks
        hints += [scenario.hint] * len(situation.looks)
        commands.append(work.command)
        hints.append(skill.hint)
        world.result = work.result
    metadata = {
        "family": family,
        "origin": "builtin",
        "seed": seed,
        "steps": [list(step) for step in steps],
        "tags": ["multi-turn" if must_read else "one-turn"],
        "hints": hints if all(hints) else [],
    }
    return Draft(f"{family}-{seed:08x}", " ".join(sentences), metadata, _files(world, commands))


def _files(world: World, commands: list[str]) -> dict[str, File]:
    dockerfile = ["FROM buildpack-deps:bookworm-scm", "WORKDIR /app", "COPY files /app"]
    # Stored under another name, so that a folder of tasks can itself be kept in git.
    dockerfile += ["COPY repository /app/.git"] if world.repository else []
    unharmed = FileCheck("nothing else is harmed", " &&\n  ".join(world.intact.values()) or "true", secondary=True)
    checks = sorted([*world.goals.values(), unharmed], key=lambda check: check.secondary)
    return {
        "environment/Dockerfile": File("\n".join([*dockerfile, ""]).encode()),
        **{f"environment/files/{path}": file for path, file in world.files.items()},
        **{f"environment/repository/{path}": file for path, file in world.repository.items()},
        "solution/solve.sh": File("\n".join(["#!/bin/bash", "set -e", *commands, ""]).encode(), 0o755),
        "tests/test.sh": File(VERIFIER_SCRIPT.render(checks=checks).encode(), 0o755),
    }
