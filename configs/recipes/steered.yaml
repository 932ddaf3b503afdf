# The quickstart's stages as a menu: the run chooses their order, their length and their checkpoints.
extends: quickstart
tasks:
  builtin: {validation: 112}
steer:
  max_minutes: 35
