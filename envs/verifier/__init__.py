"""From the state that an agent leaves to a verdict."""
