"""Harbor task directories: reading them, and admitting them to a pool."""
