"""Time series forecasts: boosted trees, PaddleTS's networks, smoothing, and blends of them."""
