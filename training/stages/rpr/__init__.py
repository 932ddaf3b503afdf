"""RPR: PPO with a critic that lives across stages."""
