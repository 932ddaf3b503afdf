"""The rigger: wraps a task so that a given policy sometimes solves it, and sometimes does not."""
