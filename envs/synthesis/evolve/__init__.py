"""Makes tasks harder, generation by generation, with no rollout of the policy."""
