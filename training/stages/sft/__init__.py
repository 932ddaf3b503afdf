"""Supervised training, and the stage that runs it on a dataset."""
