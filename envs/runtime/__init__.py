"""What sandboxes need of the host: scratch space, Docker engines and images."""
