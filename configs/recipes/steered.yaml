# The stages of `hinted` as a menu: the run chooses their order, their length and their checkpoints.
extends: hinted
tasks:
  builtin: {validation: 112}
steer:
  max_minutes: 35
