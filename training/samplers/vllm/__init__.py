"""Sampling from vLLM servers, and keeping their weights up with the trainer."""
