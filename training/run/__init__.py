"""The run directory: its records, metrics and checkpoints."""
