"""Features, their bin edges, and the binned matrix."""
