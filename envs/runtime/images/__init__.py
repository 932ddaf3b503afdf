"""Images: building them, keeping them in a store, and unpacking them."""
