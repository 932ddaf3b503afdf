"""A run's own decisions: which checkpoint, whether to keep a stage, and what comes next."""
