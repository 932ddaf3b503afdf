"""PPO: batches, advantage estimators, losses and updates."""
