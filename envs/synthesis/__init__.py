"""Ways to make tasks: generated, evolved, wrapped, rebuilt from logs, or imported from tables."""
