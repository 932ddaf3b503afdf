"""Makes Harbor tasks from a table of instructions and reference commands."""
