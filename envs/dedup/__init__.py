"""Finds copies of tasks, so that held-out ones stay out of training."""
