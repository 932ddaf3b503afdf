"""Runs a recipe from stage to stage, and resumes it."""
