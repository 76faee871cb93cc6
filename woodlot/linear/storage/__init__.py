"""Arrays and weights in the store, read a chunk at a time."""
