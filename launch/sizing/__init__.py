"""Whether a recipe fits its GPUs, from the model's config alone. No torch."""
