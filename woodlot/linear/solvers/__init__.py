"""The optimisers, their compiled loops and their checkpoints."""
