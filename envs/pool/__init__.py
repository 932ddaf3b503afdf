"""The tasks of a run, and their outcomes."""
