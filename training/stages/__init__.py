"""The kinds of stage, and the training loop that they share."""
