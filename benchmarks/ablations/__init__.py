"""The ablations: each method against a control, over several seeds."""
