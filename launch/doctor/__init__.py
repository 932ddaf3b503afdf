"""Whether a machine can run a recipe, and what that would take."""
