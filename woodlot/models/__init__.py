"""Opens a stored model of any family, and evaluates it."""
