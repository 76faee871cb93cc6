"""Single trees, and their drawings."""
