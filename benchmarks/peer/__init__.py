"""TRL's GRPOTrainer and termrise, side by side on the same model, tasks, sandbox, prompt and cores."""
