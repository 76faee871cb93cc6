"""The tree engine on a GPU, and its self-check against the CPU."""
