"""Wrappers reshape a task and keep its verifier. The names here are what a user's own wrapper needs."""

from ..env import Observation
from .kinds import Blocked, Rules, Setup

__all__ = ["Blocked", "Observation", "Rules", "Setup"]
