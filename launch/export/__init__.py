"""What a run made, in forms that other programs read."""
