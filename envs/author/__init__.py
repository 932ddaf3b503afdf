"""Language models that are reached over HTTP."""
