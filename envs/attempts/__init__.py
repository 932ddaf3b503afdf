"""One attempt at a task in a sandbox, before any grading."""
