"""The prompts of rollouts and of RSR."""

from pathlib import Path

from ..envs.prompts import prompts_in

prompt = prompts_in(Path(__file__).parent)
