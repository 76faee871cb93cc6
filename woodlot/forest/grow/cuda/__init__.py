"""The CUDA grower: many trees at once, level by level."""
