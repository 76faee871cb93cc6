"""Tree models in other formats."""
