"""The gate, which checks that a task runs and grades fairly before it is trained on."""
