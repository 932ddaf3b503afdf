# The recipe `evolving`, as a branch of the quickstart.
extends: evolving
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
