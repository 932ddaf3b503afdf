"""The author as an agent in a sandbox. Evolution, rigging and reconstruction all use it."""
