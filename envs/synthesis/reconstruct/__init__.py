"""Turns agents' logs into workspaces, and workspaces into tasks."""
