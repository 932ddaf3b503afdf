"""The stages that change the pool, and leave the actor alone."""
