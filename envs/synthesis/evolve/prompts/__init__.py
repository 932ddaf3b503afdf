"""The templates of this package's prompts."""

from pathlib import Path

from ....prompts import prompts_in

prompt = prompts_in(Path(__file__).parent)
