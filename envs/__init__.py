"""All that an agent acts in. Nothing here imports torch or knows of tokens."""
