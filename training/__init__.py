"""All that touches tokens or weights."""
