"""A parameter server, and the linear models that are trained on it."""
