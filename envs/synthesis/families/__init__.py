"""Seeded generators of shell tasks, built from (scenario, skill) steps."""
