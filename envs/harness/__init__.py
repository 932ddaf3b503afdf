"""Runs an agent program inside a sandbox, and carries its requests out of it."""
