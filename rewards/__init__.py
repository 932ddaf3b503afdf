"""From a verdict to a number. Nothing here does I/O."""
