"""Inference: in this process, or on vLLM servers."""
