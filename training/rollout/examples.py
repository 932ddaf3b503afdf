"""Example episodes for a weak model, shown in the format of whichever scaffold it runs under."""

from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

from ...envs.trajectory import Trajectory, Turn, Verdict
from .loop import shown
from .policy import Exchange
from .protocols import ReplyProtocol
from .scaffolds import Scaffold


def demonstrate(
    protocol: ReplyProtocol, scaffold_for: Callable[[Trajectory, Sequence[str]], Scaffold]
) -> list[Exchange]:
    """`scaffold_for` gets an example and its hints."""
    exchanges = []
    for example in yaml.safe_load((Path(__file__).parent / "prompts/examples.yaml").read_text()):
        steps = example["steps"]
        turns = tuple(Turn(protocol.spell(s["command"]), (s["command"],), s.get("output", "")) for s in steps)
        trajectory = Trajectory("example", "example", example["instruction"], "", turns, "claimed", Verdict("pass"))
        scaffold = scaffold_for(trajectory, [step["hint"] for step in steps])
        message = f"{trajectory.instruction}\n{scaffold.opening()}"
        for turn in turns:
            exchanges.append((message.strip(), turn.reply))
            message = f"{shown(turn.observation)}\n{scaffold.after(turn)}"
        exchanges.append((message.strip(), protocol.spell(None)))
    return exchanges
