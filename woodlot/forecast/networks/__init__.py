"""PaddleTS's networks as a method: their windows, scales, defaults and search."""
