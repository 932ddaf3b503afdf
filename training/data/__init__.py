"""A run's tasks: their splits, and their way through the gate."""
