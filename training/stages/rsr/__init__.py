"""RSR: supervised training on the model's own verified, rewritten successes."""
